#include "ledger/reaper.h"

#include "base/lock.h"
#include "base/os.h"
#include "base/syscall.h"
#include "ledger/file.h"
#include "ledger/page_counter.h"

#include <errno.h>

#define REAP_INTERVAL_MS 10
#define PROBES_AT_JOIN 64

/* Exec drops the lock before the new program joins; its group has to last until then. */
#define LINGER_MS 5000

static struct lock reaping;

/* The state's whole word, stamp included, names one state of one member's one life. */
struct target {
    uint32_t index;
    uint64_t state_word;
};

static struct target target_at(uint32_t index)
{
    struct txn txn;

    txn_begin_read(&txn);
    return (struct target){index, load_acquire(&ledger_member(index)->state.word)};
}

static enum member_state state_of(struct target target)
{
    return (uint32_t)target.state_word;
}

static bool is_unchanged(struct target target)
{
    return load_acquire(&ledger_member(target.index)->state.word) == target.state_word;
}

static void set_state(struct target target, enum member_state state)
{
    struct ledger_member *member = ledger_member(target.index);
    struct txn txn;

    do {
        txn_begin(&txn);
        if (is_unchanged(target)) {
            txn_write(&txn, &member->state, state);
            if (state_of(target) == MEMBER_LIVE)
                txn_write(&txn, &member->died_ms, (uint32_t)os_coarse_ms());
        }
    } while (!txn_end(&txn, 0));
}

static bool may_be_in_exec(uint32_t index)
{
    const struct ledger_member *member = ledger_member(index);
    long pid = (int32_t)load_relaxed(&member->pid);

    return (uint32_t)os_coarse_ms() - cell_read(&member->died_ms) < LINGER_MS && pid > 0 &&
           pid != SYSCALL(getpid, 0) && SYSCALL(kill, pid, 0) != -ESRCH;
}

static bool must_release(const struct ledger_row *row, struct target dead, bool keep_home)
{
    struct row_holder holder = row_holder(row);

    return holder.member == dead.index && !(keep_home && holder.kind == ROW_HOME) &&
           is_unchanged(dead);
}

static void release_row(uint32_t index, struct target dead, bool keep_home)
{
    struct ledger_row *row = ledger_row(index);
    struct txn txn;

    while (must_release(row, dead, keep_home)) {
        txn_begin(&txn);
        if (must_release(row, dead, keep_home)) {
            if (wide_read(&row->bytes) != 0)
                page_counter_empty_row(&txn, row);
            else
                row_step_to_close(&txn, index);
        }
        txn_end(&txn, 0);
    }
}

/* What a child of the dead still holds is charged to it now, past any limit. */
static void bill_heir(struct ledger_row *row, struct target dead)
{
    struct txn txn;

    while (row_holder(row).payer == dead.index && is_unchanged(dead)) {
        txn_begin(&txn);
        if (row_holder(row).payer == dead.index && is_unchanged(dead))
            page_counter_bill_row(&txn, row);
        txn_end(&txn, 0);
    }
}

static void bury(uint32_t index, bool may_linger)
{
    struct target dead = target_at(index);

    if (state_of(dead) != MEMBER_DEAD && state_of(dead) != MEMBER_LINGERING)
        return;

    bool lingers = may_linger && may_be_in_exec(index);

    if (lingers && state_of(dead) == MEMBER_LINGERING)
        return;
    for (uint32_t row = 1; row < ledger_row_count(); row++)
        release_row(row, dead, lingers);
    for (uint32_t row = 1; row < ledger_row_count(); row++)
        bill_heir(ledger_row(row), dead);
    set_state(dead, lingers ? MEMBER_LINGERING : MEMBER_FREE);
}

void reap_locked_member(uint32_t member)
{
    struct target target = target_at(member);

    if (state_of(target) == MEMBER_LIVE)
        set_state(target, MEMBER_DEAD);
    bury(member, false);
}

static void reap(uint32_t first, uint32_t probes_max)
{
    uint32_t count = ledger_member_count();
    int descriptor = -1;

    reaper_lock();
    for (uint32_t i = 0; i < count && probes_max > 0; i++) {
        /* Read before the probe, so that a later member in the same place is not hit. */
        struct target target = target_at((first + i) % count);

        if (state_of(target) == MEMBER_FREE || target.index == ledger.self)
            continue;
        probes_max--;
        if (state_of(target) == MEMBER_LIVE) {
            if (descriptor < 0)
                descriptor = ledger_file_open();
            if (descriptor < 0)
                break;
            if (ledger_file_is_locked(descriptor, target.index, 1))
                continue;
            set_state(target, MEMBER_DEAD);
        }
        bury(target.index, true);
    }
    if (descriptor >= 0)
        SYSCALL(close, descriptor);
    reaper_unlock();
}

void reap_all(void)
{
    if (ledger_is_shared())
        reap(0, MEMBERS_MAX);
}

void reap_some(void)
{
    if (!ledger_is_shared())
        return;
    store_relaxed(&ledger.header->reaped_ms, os_coarse_ms());
    reap(add_relaxed(&ledger.header->reap_cursor, PROBES_AT_JOIN) % MEMBERS_MAX, PROBES_AT_JOIN);
}

void reap_if_due(void)
{
    if (ledger_is_shared() &&
        os_coarse_ms() - load_relaxed(&ledger.header->reaped_ms) >= REAP_INTERVAL_MS)
        reap_some();
}

void reaper_lock(void)
{
    lock_take(&reaping, RANK_REAPER);
}

void reaper_unlock(void)
{
    lock_release(&reaping, RANK_REAPER);
}
