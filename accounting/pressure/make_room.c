/* make_room.c: what is tried, inside malloc, before a limit refuses a request. */
#include "accounting/pressure/reclaim.h"
#include "accounting/pressure/stall.h"
#include "accounting/stock/drain.h"
#include "base/hooks.h"
#include "base/os.h"
#include "base/resident.h"

static uint64_t limit_of(struct shortage shortage)
{
    if (shortage.limit == CGM_REFUSED_BY_CONTAINER) /* What it leaves to this process. */
        return sub_or_zero(resident_bytes() + shortage.bytes, shortage.missing_bytes);
    if (shortage.limit == CGM_REFUSED_BY_MAX)
        return page_counter_limit(ledger_group(shortage.slot));
    return shortage.limit == CGM_REFUSED_BY_FOOTPRINT ? group_footprint_max(shortage.slot)
                                                      : resident_max();
}

/* How much must go before the bytes fit. */
static uint64_t missing_bytes(struct shortage shortage)
{
    if (shortage.missing_bytes != 0)
        return shortage.missing_bytes;

    uint64_t used = shortage.limit == CGM_REFUSED_BY_MAX ? live_bytes(shortage.slot)
                    : shortage.limit == CGM_REFUSED_BY_FOOTPRINT
                        ? page_counter_footprint(shortage.slot)
                        : resident_bytes();

    return sub_or_zero(used + shortage.bytes, limit_of(shortage));
}

bool shortage_may_shrink(struct shortage shortage)
{
    return shortage.bytes <= limit_of(shortage) &&
           groups_with_callbacks(shortage.slot, DIRECT_SHRINKERS) != 0;
}

static bool shrink_for_bytes(struct shortage shortage, unsigned attempt)
{
    /* Other threads took the room that we made last time, so make some for them too. */
    uint64_t spare_bytes =
        attempt == 0 ? 0
                     : min_u64(shortage.bytes << min_u64(attempt - 1, 8), limit_of(shortage) / 8);
    uint64_t wanted_bytes = missing_bytes(shortage);

    return reclaim(shortage.slot, DIRECT_SHRINKERS, wanted_bytes, spare_bytes) >= wanted_bytes ||
           missing_bytes(shortage) == 0;
}

/*
 * Nobody can tell how many objects must go before a page is empty. So whatever is freed is worth
 * another try, and each try asks for twice as much: from 1/1024 of the limit up to a quarter.
 */
static bool shrink_for_pages(struct shortage shortage, unsigned attempt)
{
    uint64_t step_bytes = max_u64(limit_of(shortage) >> (10 - min_u64(attempt, 8)), PAGE_BYTES);
    uint64_t wanted_bytes = max_u64(missing_bytes(shortage), step_bytes);

    return reclaim(shortage.slot, DIRECT_SHRINKERS, wanted_bytes, 0) != 0;
}

static bool hooks_ask_for_retry(struct shortage shortage)
{
    struct callback_walk walk;
    bool retry = false;

    if (!callback_walk_begin(&walk, shortage.slot, MAX_HOOKS))
        return false;

    uint64_t start_us = os_now_us();

    while (walk.left != 0 && !(retry && missing_bytes(shortage) == 0))
        retry |= callback_run_next(&walk, shortage.bytes) != 0;
    callback_walk_end(&walk);
    stall_ended(shortage.slot, start_us);
    return retry;
}

bool may_make_room(uint32_t slot)
{
    return group_option(ledger_group(slot), OPTION_AT_MAX) != CGM_AT_MAX_COUNT &&
           (groups_with_callbacks(slot, DIRECT_SHRINKERS) != 0 ||
            callbacks_on(slot, MAX_HOOKS) != 0);
}

bool make_room(struct shortage shortage, unsigned attempt)
{
    if (attempt >= RETRIES_MAX || this_walk != NULL)
        return false;
    if (shortage_may_shrink(shortage) &&
        (shortage.limit == CGM_REFUSED_BY_MAX && shortage.missing_bytes == 0
             ? shrink_for_bytes(shortage, attempt)
             : shrink_for_pages(shortage, attempt)))
        return true;
    return shortage.limit != CGM_REFUSED_BY_RESIDENT &&
           shortage.limit != CGM_REFUSED_BY_CONTAINER && hooks_ask_for_retry(shortage);
}
