/*
 * pause.h: stops a process in such a way that the kernel continues it if we die.
 *
 * We hold both ends of a pipe for each paused process and its ancestors, each set to send it
 * SIGCONT when the other is closed. So even SIGKILL, which gives us no chance to act, leaves
 * nothing stopped.
 */
#ifndef CLI_RUN_PAUSE_H
#define CLI_RUN_PAUSE_H

#include "cli/run/tree.h"

#define DEPTH_MAX 256 /* In case a scan caught reused pids in a cycle. */

/* Also stops a paused process again that someone else has continued, as `fg` does. */
void pause_begin(struct process *process);
void pause_end(struct process *process);

/* For a process that has ended. */
void pause_forget(struct process *process);

#endif
