/*
 * greed.h: says when a small process should wait for a large one that has just filled the budget.
 *
 * The large one is likely to be refused next, and to free. The question comes only once the small
 * one has found no room, so it does not matter which limit that was, or how old its sample is.
 */
#ifndef CLI_RUN_GREED_H
#define CLI_RUN_GREED_H

#include "cli/run/tree.h"

void greed_observe(void); /* At each glance, before the next call. */

bool greed_outweighs(const struct process *asker);

#endif
