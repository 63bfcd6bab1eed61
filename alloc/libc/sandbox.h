/*
 * sandbox.h: notices a seccomp filter in a process that `cgmalloc run` supervises.
 *
 * A filter may kill the process for a system call that the program would never make, and nobody
 * can ask which. So under a new filter we keep away from the ledger's file, and are sampled.
 */
#ifndef ALLOC_LIBC_SANDBOX_H
#define ALLOC_LIBC_SANDBOX_H

/*
 * At start-up. The argument is the value of the last "Seccomp" line in the supervisor's
 * /proc/self/status, or NULL. The supervisor has joined the ledger, so its own filters allow that.
 */
void sandbox_detect(const char *supervisor_filters);

#endif
