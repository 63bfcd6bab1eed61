/* file.h: the shared ledger as a file. No descriptor stays open. */
#ifndef ACCOUNTING_LEDGER_FILE_H
#define ACCOUNTING_LEDGER_FILE_H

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

/*
 * Each member locks one byte. The lock belongs to an open file description, which a mapping
 * keeps open. The bytes are the ledger's own, except on overlayfs, where a mapping keeps only the
 * file underneath. There they are bytes of /dev/zero, at an offset made from the ledger's inode.
 */
int member_locks_open(void); /* Fails as ledger_file_open does. */
int member_locks_open_to_probe(void);

int member_try_lock(int descriptor, uint32_t member);
void member_unlock(int descriptor, uint32_t member);

/* Whether another description has one of these members' locks. True if that cannot be told. */
bool members_are_locked(int descriptor, uint32_t first, uint32_t count);

_Noreturn void ledger_file_fail(const char *cause, int error);

#endif
