/*
 * room.c: holds the heap's growth to the limits that others fill too: the total of a supervised
 * group, and the container.
 *
 * Both are known only from readings. room_claim lets the heap grow while the last ones leave no
 * doubt, and otherwise fails, so that the caller comes to room_renew without its locks. Without a
 * budget from the environment or a shared ledger, the container refuses nothing.
 */
#include "accounting/shared/total.h"
#include "accounting/stock/home.h"
#include "accounting/stock/task.h"
#include "base/container.h"
#include "base/hooks.h"
#include "base/os.h"
#include "base/resident.h"

/* A claim takes this much more than it needs, or a small share of the room if that is less. */
#define STEP_BYTES (256 * KIB)
#define STEP_SHARE 64

/* A reading ages as if others touched new pages this fast. Only large claims wait for that. */
#define GROWTH_BYTES_PER_MS (4 * MIB)
#define CLOCK_TICK_MS 4
#define LARGE_BYTES (2 * MIB)

#define FIRST_LOOK_BYTES MIB /* A smaller process does not pay for finding its cgroup. */
#define LIMITED_LOOK_MS 100
#define UNLIMITED_LOOK_MS 1000
#define FIND_MS 10000 /* A process can be moved to another cgroup. */
#define PROMISE_WAIT_MS 1500
#define SHIFT_MAX_BYTES (2 * MIB) /* Well within the margin past which a supervisor kills. */

/* A full container that may not refuse costs one trim, of some milliseconds, this often. */
#define FORGIVE_MS 100
#define FORGIVE_TRIM_ROUND 4

/* Left in the container for the kernel's own needs, and for what grows between two readings. */
#define MARGIN_SHARE 32
#define MARGIN_BASE_BYTES (2 * MIB)
#define MARGIN_MAX_BYTES (128 * MIB)

/* Free memory is kept up to these shares of the room, since an idle process cannot give it back. */
#define KEEP_TOTAL_SHARE 32 /* Divided among the processes. */
#define KEEP_HALF_EMPTY_SHARE 32
#define KEEP_HALF_FULL_SHARE 256
#define KEEP_REUSE_FACTOR 4    /* More, for a heap that reuses it and has no other beside it. */
#define KEEP_ALONE_SHARE 8     /* The same of a container, less whatever others hold there. */
#define TIGHT_BYTES (32 * MIB) /* With less room, huge pages would waste too much of it. */

/* The container's last reading. Written under RANK_CONTAINER; a mix of two does no harm. */
static struct {
    _Atomic uint64_t limit_bytes; /* 0 before the first. */
    _Atomic uint64_t room_bytes;  /* Less the heap that we have not touched yet. */
    _Atomic uint64_t held_bytes;
    _Atomic uint64_t read_ms;
} reading;

/* Hints, so relaxed. */
static bool has_own_budget;
static _Atomic bool reserve_is_open;
static _Atomic uint64_t reserve_shift_bytes; /* How far the total was in or past it already. */
static _Atomic uint64_t forgiven_until_ms;
static _Atomic uint64_t looked_sample_ms;

static THREAD_LOCAL uint64_t failed_claim_bytes;

/* The level's total, if it has one that holds this process. */
static struct total total_at(uint32_t slot)
{
    return this_home.is_supervised ? total_of(slot) : (struct total){0};
}

/* For this thread, now. USAGE_MAX_BYTES if there is none. */
static uint64_t limit_at(uint32_t slot)
{
    const struct ledger_group *group = ledger_group(slot);
    unsigned policy = group_option(group, OPTION_AT_MAX);

    if (policy == CGM_AT_MAX_COUNT)
        return USAGE_MAX_BYTES;
    if (task_may_overdraw(policy))
        return page_counter_overdrawn_limit(slot);
    if (!load_relaxed(&reserve_is_open) || page_counter_limit(group) == USAGE_MAX_BYTES)
        return page_counter_limit(group);
    return group_setting(group, SETTING_MAX) +
           (group_setting(group, SETTING_RESERVE) != 0 ? load_relaxed(&reserve_shift_bytes) : 0);
}

static bool container_may_refuse(void)
{
    bool has_budget = has_own_budget;

    FOR_EACH_LEVEL (level, ledger_is_shared() ? home_slot() : 0)
        has_budget |= limit_at(level) != USAGE_MAX_BYTES;
    return has_budget && this_task.nofail_depth == 0;
}

static bool is_forgiven(void)
{
    return os_coarse_ms() < load_relaxed(&forgiven_until_ms) && !container_may_refuse();
}

static void read_container(void)
{
    SPARSE static struct container container; /* These two are under RANK_CONTAINER. */
    static uint64_t found_ms;

    global_lock(RANK_CONTAINER);

    uint64_t now_ms = os_coarse_ms();
    uint64_t held = resident_bytes();
    uint64_t old_limit = load_relaxed(&reading.limit_bytes);
    uint64_t limit = UINT64_MAX;

    if (container_may_look()) {
        if (old_limit == 0 || container.error != 0 || now_ms - found_ms >= FIND_MS) {
            container_find("", &container);
            found_ms = now_ms;
        } else {
            container_read(&container);
        }
        limit = max_u64(container.limit_bytes, 1);
    }

    uint64_t own = limit != UINT64_MAX ? container_own_bytes(&container) : 0;

    /* An overloaded server may be out of descriptors for a while, so the last reading stands. */
    if (container.error != 0 && container_may_look()) {
        limit = old_limit != 0 ? old_limit : UINT64_MAX;
    } else {
        store_relaxed(&reading.room_bytes,
                      sub_or_zero(container.room_bytes, sub_or_zero(held, own)));
        store_relaxed(&reading.held_bytes, held);
    }
    store_relaxed(&reading.limit_bytes, limit);
    store_relaxed(&reading.read_ms, now_ms);
    global_unlock(RANK_CONTAINER);
    if (old_limit != 0 && limit != old_limit)
        percent_follow_all();
}

/* What the processes of our runs have allocated, but may not have touched yet. */
static uint64_t promised_bytes(void)
{
    uint64_t promised = 0;

    FOR_EACH_LEVEL (level, home_slot()) {
        struct total total = total_at(level);

        promised = max_u64(promised, sub_or_zero(total.expected_bytes, total.bytes));
    }
    return promised;
}

static uint64_t container_margin(void)
{
    return min_u64(MARGIN_BASE_BYTES + load_relaxed(&reading.limit_bytes) / MARGIN_SHARE,
                   MARGIN_MAX_BYTES);
}

/* By the last reading, less our growth since and the margin. */
static uint64_t container_room(bool counts_promises)
{
    uint64_t limit = load_relaxed(&reading.limit_bytes);
    uint64_t margin = container_margin() >> load_relaxed(&reserve_is_open);

    if (limit == 0 || limit == UINT64_MAX || !container_may_look())
        return UINT64_MAX;
    return sub_or_zero(load_relaxed(&reading.room_bytes) + load_relaxed(&reading.held_bytes),
                       resident_bytes() + (counts_promises ? promised_bytes() : 0) + margin);
}

static bool container_is_stale(uint64_t bytes)
{
    uint64_t limit = load_relaxed(&reading.limit_bytes);
    uint64_t age_ms = os_coarse_ms() - load_relaxed(&reading.read_ms);
    uint64_t grown = sub_or_zero(resident_bytes() + bytes, load_relaxed(&reading.held_bytes));

    if (limit == 0)
        return grown >= FIRST_LOOK_BYTES;
    if (limit == UINT64_MAX)
        return age_ms >= UNLIMITED_LOOK_MS;
    if (is_forgiven())
        return false;
    return age_ms >= LIMITED_LOOK_MS || grown + age_ms * GROWTH_BYTES_PER_MS > container_room(true);
}

enum outlook {
    MEASURED, /* Only what a sample has seen. It claims nothing. */
    EXPECTED,
    FEARED /* With all that others could have touched since. */
};

/* Claims `bytes` more than the heap holds, or names the limit that has no room for them. */
static struct shortage try_claim(uint64_t bytes, enum outlook outlook)
{
    uint64_t missing = resident_unclaimed(bytes);
    uint64_t room = is_forgiven() ? UINT64_MAX : container_room(outlook != MEASURED);

    if (bytes > room)
        return (struct shortage){NULL, CGM_REFUSED_BY_CONTAINER, ROOT_GROUP, bytes, bytes - room};
    room -= bytes;
    FOR_EACH_LEVEL (level, home_slot()) {
        struct total total = total_at(level);
        uint64_t expected = (outlook == MEASURED ? total.bytes : total.expected_bytes) + missing;

        if (total.sampled_ms == 0 || limit_at(level) == USAGE_MAX_BYTES)
            continue;
        if (outlook == FEARED)
            expected += (os_coarse_ms() + CLOCK_TICK_MS - total.sampled_ms) * GROWTH_BYTES_PER_MS;
        if (expected > limit_at(level))
            return (struct shortage){NULL, CGM_REFUSED_BY_MAX, level, bytes,
                                     expected - limit_at(level)};
        room = min_u64(room, limit_at(level) - expected);
    }
    if (outlook == MEASURED)
        return (struct shortage){0};

    /* Another process may have claimed meanwhile. A level that has passed keeps our claim. */
    missing = align_up(missing + min_u64(STEP_BYTES, room / STEP_SHARE), PAGE_BYTES);
    FOR_EACH_LEVEL (level, home_slot()) {
        if (total_at(level).sampled_ms != 0 && limit_at(level) != USAGE_MAX_BYTES &&
            !total_try_claim(level, missing, limit_at(level)))
            return (struct shortage){NULL, CGM_REFUSED_BY_MAX, level, bytes, max_u64(missing, 1)};
    }
    resident_claim(missing);
    return (struct shortage){0};
}

bool room_claim(size_t bytes)
{
    bool is_large = bytes >= LARGE_BYTES;
    bool is_claimed = !(is_large && container_is_stale(bytes)) &&
                      try_claim(bytes, is_large ? FEARED : EXPECTED).limit == CGM_REFUSED_NOTHING;

    /* A request may try several ways, and needs room only for the thriftiest. */
    if (is_claimed || failed_claim_bytes == 0 || bytes < failed_claim_bytes)
        failed_claim_bytes = is_claimed ? 0 : bytes;
    return is_claimed;
}

/* To its three highest bits, so that the line that every thread reads is seldom written. */
static void publish(_Atomic uint64_t *limit, uint64_t bytes)
{
    if (bytes != UINT64_MAX)
        bytes = bytes < 8 ? 0 : align_down(bytes, (uint64_t)1 << (log2_floor(bytes) - 2));
    if (load_relaxed(limit) != bytes)
        store_relaxed(limit, bytes);
}

/* Says how much free memory to keep. Returns whether the total alone is over some high. */
static bool take_stock(void)
{
    uint64_t room = container_room(true);
    uint64_t sample_ms = load_relaxed(&reading.read_ms);
    uint64_t whole = load_relaxed(&reading.limit_bytes);
    uint64_t keep = room / (room > whole / 2 ? KEEP_HALF_EMPTY_SHARE : KEEP_HALF_FULL_SHARE);
    uint64_t others = sub_or_zero(whole, room + container_margin() + resident_bytes());
    uint64_t reuse = max_u64(room / KEEP_HALF_FULL_SHARE * KEEP_REUSE_FACTOR,
                             sub_or_zero(room / KEEP_ALONE_SHARE, others));
    bool is_roomy = room > container_margin();
    uint64_t reserve = 0;
    bool is_over_high = false;

    FOR_EACH_LEVEL (level, home_slot()) {
        struct total total = total_at(level);
        uint64_t high = group_limit(level, SETTING_HIGH);
        uint64_t limit = min_u64(limit_at(level), high);

        if (total.sampled_ms == 0 || limit == USAGE_MAX_BYTES)
            continue;

        uint64_t left = sub_or_zero(limit, total.expected_bytes);
        uint64_t share = left / KEEP_TOTAL_SHARE / total.heap_count;

        sample_ms += total.sampled_ms;
        room = min_u64(room, left);
        keep = min_u64(keep, share);
        reuse = min_u64(reuse, total.heap_count == 1 ? share * KEEP_REUSE_FACTOR : share);
        reserve = max_u64(reserve, group_limit(level, SETTING_RESERVE));
        is_over_high |= total.bytes > high && group_usage(level) <= high;
    }

    if (room == UINT64_MAX || os_should_avoid_purges()) /* A filter might kill us for a purge. */
        keep = reuse = UINT64_MAX;
    publish(&resident_limits.keep_bytes, keep);
    publish(&resident_limits.reuse_bytes, reuse);
    if (load_relaxed(&resident_limits.is_tight) != (room < TIGHT_BYTES))
        store_relaxed(&resident_limits.is_tight, room < TIGHT_BYTES);
    if (load_relaxed(&reserve_is_open) && is_roomy &&
        room > 2 * reserve + load_relaxed(&reserve_shift_bytes))
        store_relaxed(&reserve_is_open, false);

    /* A new reading does not know of what we had claimed and then given back. */
    if (load_relaxed(&looked_sample_ms) != sample_ms) {
        store_relaxed(&looked_sample_ms, sample_ms);
        resident_drop_claim();
    }
    return is_over_high;
}

void room_look(uint64_t grown_bytes)
{
    if (container_is_stale(0))
        read_container();
    if (take_stock() && grown_bytes != 0)
        high_add_debt(home_slot(), grown_bytes);
}

/* What is only promised may never be touched, so it delays a claim but never refuses it. */
static struct shortage claim_on_new_readings(uint64_t bytes)
{
    for (uint64_t end_ms = os_coarse_ms() + PROMISE_WAIT_MS;;) {
        bool is_heard = total_at(ROOT_GROUP).sampled_ms != 0 && total_ask(home_slot(), bytes);

        if (load_relaxed(&reading.limit_bytes) != UINT64_MAX)
            read_container();
        resident_drop_claim();

        struct shortage found = try_claim(bytes, MEASURED);

        if (found.limit == CGM_REFUSED_BY_CONTAINER ||
            (found.limit != CGM_REFUSED_NOTHING && is_heard) ||
            (found = try_claim(bytes, EXPECTED)).limit == CGM_REFUSED_NOTHING)
            return found;
        if (!is_heard || os_coarse_ms() >= end_ms) {
            resident_claim(bytes);
            return (struct shortage){0};
        }
    }
}

bool room_renew(struct shortage *shortage, bool is_waiting)
{
    uint64_t bytes = failed_claim_bytes;

    if (bytes == 0)
        return false;
    failed_claim_bytes = 0;
    if (container_is_stale(bytes))
        read_container();
    take_stock();

    struct shortage found =
        try_claim(bytes, bytes >= LARGE_BYTES && !is_waiting ? FEARED : EXPECTED);

    if (found.limit != CGM_REFUSED_NOTHING && !is_waiting)
        found = claim_on_new_readings(bytes);
    if (found.limit == CGM_REFUSED_BY_CONTAINER && !container_may_refuse()) {
        trim_for_limit(0, OWNER_NONE, FORGIVE_TRIM_ROUND);
        store_relaxed(&forgiven_until_ms, os_coarse_ms() + FORGIVE_MS);
        return true;
    }
    if (found.limit != CGM_REFUSED_NOTHING)
        *shortage = found;
    return found.limit == CGM_REFUSED_NOTHING;
}

void room_open_reserve(struct shortage shortage)
{
    if (!atomic_exchange_explicit(&reserve_is_open, true, memory_order_relaxed))
        store_relaxed(
            &reserve_shift_bytes,
            min_u64(sub_or_zero(shortage.missing_bytes, shortage.bytes), SHIFT_MAX_BYTES));
}

void room_start(bool has_budget)
{
    has_own_budget = has_budget;
    resident_drop_claim();
}
