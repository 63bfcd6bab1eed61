/*
 * file.h: the shared ledger's path, and which file it named at start-up. No descriptor is kept.
 *
 * A step of joining that fails notes why and returns false. Only join.c knows whether the process
 * can do without the file.
 */
#ifndef ACCOUNTING_SHARED_FILE_H
#define ACCOUNTING_SHARED_FILE_H

#include <stdbool.h>
#include <sys/stat.h>

/* Opens `path`, or the user's default if it is NULL. Returns a descriptor or a negated error. */
int ledger_file_choose(const char *path, const char *runtime_directory, bool may_create);

const char *ledger_file_path(void); /* Absolute. It means nothing on a private ledger. */

/* A new descriptor, or a negated error number; -ESTALE if the path now names another file. */
int ledger_file_open(int flags);

/* Never takes the number of a closed standard stream, or output would land in the file. */
int open_above_stderr(const char *path, int flags);

/*
 * Whether another user's file at an absolute path is meant for us: its group is one of ours and
 * has `group_access`, not everyone may write it, and no stranger could have put it there.
 */
bool file_is_shared_with_us(const char *path, const struct stat *status, mode_t group_access);

/* Each notes why joining failed, and returns false. `detail` may be NULL; both must last. */
bool ledger_file_fail(const char *cause, const char *detail);
bool ledger_file_try(long result, const char *cause); /* True if the system call succeeded. */

/* Ends the process with a message that names the file and the failure that was noted. */
_Noreturn void ledger_file_give_up(void);

#endif
