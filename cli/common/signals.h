/* signals.h: for subcommands that block signals, tidy up, and only then obey them. */
#ifndef CLI_COMMON_SIGNALS_H
#define CLI_COMMON_SIGNALS_H

#include <stdbool.h>

bool signal_is_stop(int number); /* One of the three that job control uses. */

/*
 * Ends or stops this process as the signal does by default. Returns once we are continued,
 * or if the kernel discards the signal, as it does for the first process of a container.
 */
void signal_obey(int number);

#endif
