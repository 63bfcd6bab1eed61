/*
 * pause.h: stops a process in such a way that the kernel continues it if we die.
 *
 * A tether to each paused process and its ancestors sends them SIGCONT.
 */
#ifndef CLI_RUN_PAUSE_H
#define CLI_RUN_PAUSE_H

#include "cli/run/tree.h"

#define DEPTH_MAX 256 /* In case a scan caught reused pids in a cycle. */

/* Also stops a paused process again that someone else has continued, as `fg` does. */
bool pause_begin(struct process *process); /* False, with errno, on failure. */
void pause_end(struct process *process);

/* Continues those that stopped because a child was paused. Comes after each glance. */
void pause_continue_ancestors(void);

/* A shell with job control would take the stop of one of its own jobs for Ctrl-Z. */
bool pause_would_be_noticed(const struct process *job);

/* Signals those of our process group that we have paused and continued, but for the command. */
void pause_signal_continued(int number, pid_t command_pid);

void pause_forget(struct process *process); /* For one that has ended. */

#endif
