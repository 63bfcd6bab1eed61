#include "accounting/shared/member.h"

#include "accounting/ledger/txn.h"
#include "accounting/shared/file.h"
#include "accounting/shared/file_lock.h"
#include "accounting/shared/notes.h"
#include "accounting/shared/reaper.h"
#include "base/os.h"
#include "base/syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

/* Non-zero, on a page that the kernel wipes in the child of any kind of fork. */
static _Atomic uint32_t *has_joined;

/* The mapping that holds our lock. It means nothing in a child that has not joined. */
static long keeper;

static void become(uint32_t member)
{
    ledger.self = member;
    ledger.log = &ledger.file->logs[member];
}

static int mark_live(uint32_t index)
{
    struct ledger_member *member = &ledger.file->members[index];
    int error = 0;

    store_relaxed(&member->pid, 0);
    TXN_WRITE (txn, error) {
        error = cell_read(&member->state) == MEMBER_FREE ? 0 : EAGAIN;
        /* No check reads a place that was never used, so it may be damaged. */
        if (index >= ledger_member_count()) {
            txn_write(&txn, &ledger.header->member_count, index + 1);
            txn_write(&txn, &member->first_row, 0);
            txn_write(&txn, &member->heir_row_count, 0);
        }
        txn_write(&txn, &member->state, MEMBER_LIVE);
    }
    return error;
}

/* Returns EAGAIN if the place is taken. Holding a place's lock gives the right to its log. */
static int try_claim(int descriptor, uint32_t index, bool is_for_self)
{
    int error = index < ledger_member_count() ? 0 : ledger_back_member(index);

    if (error == 0)
        error = member_set_lock(descriptor, index, F_WRLCK);
    if (error != 0)
        return error == EACCES ? EAGAIN : error;
    if (is_for_self)
        become(index);
    reap_locked_member(index);
    error = mark_live(index);
    if (error != 0)
        member_set_lock(descriptor, index, F_UNLCK);
    return error;
}

struct claim member_claim(void)
{
    bool is_for_self = ledger.self == 0 || member_must_join();
    struct claim claim = {.descriptor = member_locks_open(O_RDWR), .error = EUSERS};

    if (claim.descriptor < 0) {
        claim.error = -claim.descriptor;
        return claim;
    }
    /* The first pass tries free places. The second finds dead members that nobody has reaped. */
    for (int pass = 0; pass < 2; pass++) {
        for (claim.member = 1; claim.member <= MEMBERS_MAX; claim.member++) {
            if (pass == 0 && cell_read(&ledger_member(claim.member)->state) != MEMBER_FREE)
                continue;

            int error = try_claim(claim.descriptor, claim.member, is_for_self);

            if (error == EAGAIN)
                continue;
            claim.error = error;
            if (error == 0)
                return claim;
            break;
        }
    }
    return claim;
}

/* A mapping keeps the lock held after the descriptor is closed. Returns 0 or a negated error. */
static long keep_lock(int descriptor)
{
    if (has_joined == NULL) {
        has_joined = os_map(sizeof(*has_joined), 0, HUGE_NEVER);
        if (has_joined == NULL)
            return -ENOMEM;
        SYSCALL(madvise, has_joined, os_page_bytes(), MADV_WIPEONFORK);
    }
    keeper = SYSCALL(mmap, NULL, os_page_bytes(), PROT_NONE, MAP_PRIVATE, descriptor);
    if (keeper < 0)
        return keeper;

    long result = SYSCALL(madvise, keeper, os_page_bytes(), MADV_DONTFORK);

    if (result < 0)
        SYSCALL(munmap, keeper, os_page_bytes());
    return result;
}

bool member_take(struct claim claim)
{
    long result = claim.error != 0 ? -claim.error : keep_lock(claim.descriptor);

    member_leave_to_child(claim);
    if (has_joined != NULL)
        store_relaxed(has_joined, result == 0);
    if (result == -EUSERS)
        return ledger_file_fail("the ledger is full: too many processes", NULL);
    if (result == -ESTALE || result == -ENOENT)
        return ledger_file_fail("cannot join it: the file was moved or hidden",
                                "chroot or a mount namespace can do that");
    if (result == -EACCES)
        return ledger_file_fail("cannot join it: Permission denied",
                                "a process that changes its user cannot open the file again");
    if (!ledger_file_try(result, "cannot join it"))
        return false;
    become(claim.member);
    notes_start();
    return true;
}

bool member_check_lock(void)
{
    int descriptor = member_locks_open(O_RDONLY);

    if (descriptor < 0)
        return true;

    bool is_held = members_are_locked(descriptor, ledger.self, 1);

    SYSCALL(close, descriptor);
    return is_held ||
           ledger_file_fail("its filesystem does not keep a mapped file's locks", "use /dev/shm");
}

void member_resign(void)
{
    if (has_joined == NULL)
        return;
    if (!member_must_join())
        SYSCALL(munmap, keeper, os_page_bytes());
    os_unmap(has_joined, sizeof(*has_joined));
    has_joined = NULL;
}

void member_leave_to_child(struct claim claim)
{
    if (claim.descriptor >= 0)
        SYSCALL(close, claim.descriptor);
}

bool member_must_join(void)
{
    return has_joined != NULL && load_relaxed(has_joined) == 0;
}
