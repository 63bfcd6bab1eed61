#include "accounting/pressure/make_room.h"

#include "accounting/pressure/reclaim.h"
#include "accounting/pressure/walk.h"
#include "accounting/stock/drain.h"

#define RETRIES_MAX 16 /* As in the kernel. */

static uint64_t shortfall(uint32_t slot, uint64_t bytes)
{
    return sub_or_zero(live_bytes(slot) + bytes, page_counter_limit(ledger_group(slot)));
}

static bool shrinkers_make_room(uint32_t slot, uint64_t bytes, unsigned attempt)
{
    uint64_t limit = page_counter_limit(ledger_group(slot));

    /* No cache is emptied for a request that could never fit. */
    if (bytes > limit || groups_with_callbacks(slot, DIRECT_SHRINKERS) == 0)
        return false;

    /* Other threads took the room that we made last time, so make some for them too. */
    uint64_t spare_bytes = attempt == 0 ? 0 : min_u64(bytes << min_u64(attempt - 1, 8), limit / 8);
    uint64_t wanted_bytes = shortfall(slot, bytes);

    return reclaim(slot, DIRECT_SHRINKERS, wanted_bytes, spare_bytes) >= wanted_bytes ||
           shortfall(slot, bytes) == 0;
}

static bool hooks_ask_for_retry(uint32_t slot, uint64_t bytes)
{
    bool retry = false;

    if (callbacks_on(slot, MAX_HOOKS) == 0 || !callbacks_try_enter())
        return false;

    struct callback_walk walk = callback_walk_begin(slot, MAX_HOOKS);

    for (; walk.pinned != NULL; callback_walk_advance(&walk)) {
        retry |= callback_run(walk.pinned, bytes) != 0;
        if (retry && shortfall(slot, bytes) == 0)
            break;
    }
    callback_walk_end(&walk);
    callbacks_leave();
    return retry;
}

bool make_room(uint32_t slot, uint64_t bytes, unsigned attempt, bool may_shrink)
{
    if (attempt >= RETRIES_MAX || callbacks_are_entered())
        return false;
    return (may_shrink && shrinkers_make_room(slot, bytes, attempt)) ||
           hooks_ask_for_retry(slot, bytes);
}
