/* file.h: the shared ledger as a file. No descriptor stays open. */
#ifndef LEDGER_FILE_H
#define LEDGER_FILE_H

#include "base/compiler.h"

/*
 * Maps the file at `path`, or the user's default if that is NULL, and makes it the ledger. A
 * missing or empty file is set up. Any other fault ends the process and leaves the file alone.
 */
void ledger_file_attach(const char *path, const char *runtime_directory);

/* Absolute; NULL for a private ledger. */
const char *ledger_file_path(void);

/* A new descriptor, or a negated error number; -ESTALE if the path now names another file. */
int ledger_file_open(void);
int ledger_file_open_to_probe(void); /* Read-only. */

/* Locks on one byte, which belong to the open file description and go with it. */
int ledger_file_try_lock(int descriptor, uint32_t byte);
void ledger_file_unlock(int descriptor, uint32_t byte);

/* Whether another description has a lock in the range. True if that cannot be told. */
bool ledger_file_is_locked(int descriptor, uint32_t byte, uint32_t count);

_Noreturn void ledger_file_fail(const char *cause, int error);

#endif
