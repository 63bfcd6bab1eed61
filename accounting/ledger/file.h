/* file.h: the shared ledger's path, and which file it named at start-up. No descriptor is kept. */
#ifndef ACCOUNTING_LEDGER_FILE_H
#define ACCOUNTING_LEDGER_FILE_H

#include <sys/stat.h>

/* Opens or creates `path`, or the user's default if it is NULL. A failure ends the process. */
int ledger_file_choose(const char *path, const char *runtime_directory);

/* Absolute; NULL for a private ledger. */
const char *ledger_file_path(void);

/* A new descriptor, or a negated error number; -ESTALE if the path now names another file. */
int ledger_file_open(int flags);

/* Never takes the number of a closed standard stream, or output would land in the file. */
int open_above_stderr(const char *path, int flags);

/* Ends the process with a message that names the file. The other two do so if a call failed. */
_Noreturn void ledger_file_fail(const char *cause, int error);
long ledger_file_must(long result, const char *cause);
struct stat ledger_file_status(int descriptor);

#endif
