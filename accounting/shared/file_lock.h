/*
 * file_lock.h: the locks by which processes show that they are alive.
 *
 * Each member locks one byte. The lock belongs to an open file description, which a mapping
 * keeps open. The bytes are the ledger's own, except on overlayfs, where a mapping keeps only the
 * file underneath. There they are bytes of /dev/zero, at an offset made from the ledger's inode.
 */
#ifndef ACCOUNTING_SHARED_FILE_LOCK_H
#define ACCOUNTING_SHARED_FILE_LOCK_H

#include "accounting/ledger/format.h"

/* Runs an fcntl lock command on one byte. Returns 0 or an error number. */
int file_lock_byte(int descriptor, int command, short type, int64_t byte);

/*
 * At start-up, given the ledger's file: decides where the members' bytes are. Returns a descriptor
 * for probing them, which may be the same one, or a negated error. The second closes both.
 */
int member_locks_locate(int descriptor);
void member_locks_close(int locks, int descriptor);

/* Opens the file that has those bytes: O_RDWR to lock, O_RDONLY to probe. See ledger_file_open. */
int member_locks_open(int flags);

/* Takes a member's lock with F_WRLCK, or drops it with F_UNLCK. Returns 0 or an error number. */
int member_set_lock(int descriptor, uint32_t member, short type);

/* Whether another description has one of these members' locks. True if that cannot be told. */
bool members_are_locked(int descriptor, uint32_t first, uint32_t count);

#endif
