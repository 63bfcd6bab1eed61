#include "accounting/shared/reaper.h"

#include "accounting/ledger/page_counter.h"
#include "accounting/shared/deleted.h"
#include "accounting/shared/file_lock.h"
#include "accounting/shared/notes.h"
#include "base/lock.h"
#include "base/os.h"
#include "base/syscall.h"

#include <errno.h>
#include <fcntl.h>

#define REAP_INTERVAL_MS 10
#define PROBES_AT_JOIN 64
#define HOME_ROWS_MAX 2 /* A process has two while it moves into a group of its own. */

/*
 * The kernel searches all the locks at each probe, so a sweep of 1,000 members takes 3 ms. In a
 * crowd, a process that keeps finding nobody dead uses up its credit, and then probes at this rate.
 */
#define CROWD_PROBES 64
#define PROBES_PER_MS 32
#define SWEEP_CREDIT_MS 1000

/* Exec drops the lock before the new program joins; its group has to last until then. */
#define LINGER_MS 5000

/* The word includes the cell's count of writes, so it differs for a later member at that index. */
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

    TXN_WRITE (txn, 0) {
        if (is_unchanged(target)) {
            txn_write(&txn, &member->state, state);
            if (state_of(target) == MEMBER_LIVE)
                txn_write(&txn, &member->died_ms, (uint32_t)os_coarse_ms());
        }
    }
}

/* We cannot ask after a pid of another namespace, so that member gets all of its time. */
static bool may_be_in_exec(uint32_t index)
{
    int pid = member_pid(index);

    if ((uint32_t)os_coarse_ms() - cell_read(&ledger_member(index)->died_ms) >= LINGER_MS)
        return false;
    return pid == PID_ELSEWHERE ||
           (pid > 0 && pid != SYSCALL(getpid, 0) && SYSCALL(kill, pid, 0) != -ESRCH);
}

/* A descriptor for probing members' locks, opened at the first probe. */
struct prober {
    uint32_t count;
    int descriptor;
    bool may_ask_proc; /* If the file cannot be opened. That is too slow for a routine look. */
};

static void close_prober(const struct prober *prober)
{
    if (prober->count != 0 && prober->descriptor >= 0)
        SYSCALL(close, prober->descriptor);
}

/* Marks the member dead if its lock is gone. False if it is alive, free or cannot be probed. */
static bool is_dead(struct prober *prober, uint32_t index)
{
    /* Read before the probe, so that a later member in the same place is not marked dead. */
    struct target target = target_at(index);

    if (state_of(target) == MEMBER_FREE || index == ledger.self)
        return false;
    if (state_of(target) != MEMBER_LIVE)
        return true;
    if (prober->count++ == 0)
        prober->descriptor = member_locks_open(O_RDONLY);
    if (prober->descriptor >= 0 ? members_are_locked(prober->descriptor, index, 1)
                                : !prober->may_ask_proc || !member_is_gone(index))
        return false;
    set_state(target, MEMBER_DEAD);
    return true;
}

/* Returns 0 if no row is left, or if another reaper has changed the member's state. */
static uint32_t row_to_release(struct target dead, bool keep_home)
{
    uint32_t index = cell_read(&ledger_member(dead.index)->first_row);

    for (int i = 0; keep_home && i < HOME_ROWS_MAX; i++) {
        if (row_holder(ledger_row(index)).kind == ROW_HOME)
            index = cell_read(&ledger_row(index)->next);
    }
    return is_unchanged(dead) && row_holder(ledger_row(index)).member == dead.index ? index : 0;
}

static void release_rows(struct target dead, bool keep_home)
{
    for (uint32_t index = 1; index != 0;) {
        TXN_WRITE (txn, 0) {
            if ((index = row_to_release(dead, keep_home)) != 0)
                page_counter_step_to_release(&txn, index);
        }
    }
}

static bool is_paid_by(const struct ledger_row *row, struct target dead)
{
    return row_holder(row).payer == dead.index && is_unchanged(dead);
}

static void pass_on_row(uint32_t index, struct target dead)
{
    struct ledger_row *row = ledger_row(index);
    struct txn txn;

    while (is_paid_by(row, dead)) {
        txn_begin(&txn);
        if (is_paid_by(row, dead)) {
            if (cell_read(&ledger_member(row_holder(row).member)->state) == MEMBER_LIVE)
                page_counter_bill_row(&txn, row);
            else
                page_counter_step_to_release(&txn, index);
        }
        txn_end(&txn, 0);
    }
}

/*
 * Heirs are forked children whose inherited bytes the dead member paid for. They are now charged,
 * past any limit. Dead heirs are marked first, or each would add the same heap to the peak.
 */
static void bill_heirs(struct prober *prober, struct target dead)
{
    for (uint32_t member = 1; member < ledger_member_count(); member++)
        is_dead(prober, member);
    for (uint32_t index = 1; index < ledger_row_count(); index++)
        pass_on_row(index, dead);
}

static void release_member(struct prober *prober, uint32_t index, bool may_linger)
{
    struct target dead = target_at(index);

    if (state_of(dead) != MEMBER_DEAD && state_of(dead) != MEMBER_LINGERING)
        return;

    bool lingers = may_linger && may_be_in_exec(index);
    bool has_heirs = cell_read(&ledger_member(index)->heir_row_count) != 0;

    if (lingers && state_of(dead) == MEMBER_LINGERING)
        return;
    /*
     * Bill the heirs first, or another process could take the room that their bytes still need.
     * A process that is refused in between reaps, and so finishes this job before it retries.
     */
    if (has_heirs)
        bill_heirs(prober, dead);
    release_rows(dead, lingers);
    for (uint32_t slot = ROOT_GROUP; has_heirs && slot < ledger_group_count(); slot++)
        page_counter_catch_up_peak(slot);
    set_state(dead, lingers ? MEMBER_LINGERING : MEMBER_FREE);
}

/* A second round is needed if another reaper ends the first by marking the member lingering. */
void reap_locked_member(uint32_t member)
{
    struct prober prober = {0};

    for (int round = 0; round < 2; round++) {
        struct target target = target_at(member);

        if (state_of(target) == MEMBER_LIVE)
            set_state(target, MEMBER_DEAD);
        release_member(&prober, member, false);
    }
    close_prober(&prober);
}

/* When our fruitless sweeps will have been paid for. Under RANK_REAPER. */
static uint64_t paid_up_ms;

/* Looks at up to `looks_left` members, going round from `first`. True if it found a new death. */
static bool sweep(uint32_t first, uint32_t looks_left, bool is_rationed)
{
    struct prober prober = {.may_ask_proc = looks_left == MEMBERS_MAX};
    bool found_dead = false;

    /* In a sandbox, the supervisor reaps in our place. */
    if (!ledger_is_shared() || os_is_sandboxed())
        return false;
    HOLD_LOCK(RANK_REAPER);

    uint64_t now_ms = os_coarse_ms();

    if (is_rationed && paid_up_ms > now_ms + SWEEP_CREDIT_MS)
        return false;
    for (uint32_t i = 0, count = ledger_member_count(); i < count && looks_left > 0; i++) {
        uint32_t index = (first + i) % count;
        const struct cell *state = &ledger_member(index)->state;

        looks_left -= cell_read(state) != MEMBER_FREE;
        if (is_dead(&prober, index)) {
            found_dead |= cell_read(state) != MEMBER_LINGERING;
            release_member(&prober, index, true);
        }
    }
    if (is_rationed && !found_dead && prober.count > CROWD_PROBES)
        paid_up_ms = max_u64(paid_up_ms, now_ms) + prober.count / PROBES_PER_MS;
    close_prober(&prober);
    return found_dead;
}

bool reap_all(void)
{
    return sweep(0, MEMBERS_MAX, true);
}

void reap_all_now(void)
{
    sweep(0, MEMBERS_MAX, false);
}

THREAD_LOCAL bool reads_reap = true;

void reap_for_read(void)
{
    if (reads_reap)
        reap_all();
}

bool reap_to_retry(int error)
{
    if (!ledger_is_shared() || (error != ENOSPC && error != EEXIST))
        return false;
    reap_all_now();
    return true;
}

void reap_some(void)
{
    store_relaxed(&ledger.header->reaped_ms, os_coarse_ms());
    sweep(add_relaxed(&ledger.header->reap_cursor, PROBES_AT_JOIN) % MEMBERS_MAX, PROBES_AT_JOIN,
          false);
}

void reap_if_due(void)
{
    if (ledger_is_shared() &&
        os_coarse_ms() - load_relaxed(&ledger.header->reaped_ms) >= REAP_INTERVAL_MS)
        reap_some();
}
