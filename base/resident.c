#include "base/resident.h"

#include "base/hooks.h"
#include "base/lock.h"

struct resident_limits resident_limits = {UINT64_MAX, UINT64_MAX, UINT64_MAX, false};

/*
 * These may wrap. What is held is the difference of the first two. A claim bounds the first, so
 * memory that goes back leaves none behind: others may use that room, or it was never touched.
 */
static _Atomic uint64_t added_bytes;
static _Atomic uint64_t removed_bytes;
static _Atomic uint64_t claimed_bytes = INT64_MAX;

bool resident_try_add(size_t bytes)
{
    uint64_t added = atomic_load(&added_bytes);

    count_shared_write();
    do {
        if (bytes > sub_or_zero(resident_max(), resident_bytes()) ||
            (bytes != 0 && resident_unclaimed(bytes) != 0 && !room_claim(bytes)))
            return false;
    } while (!atomic_compare_exchange_weak(&added_bytes, &added, added + bytes));
    notes_publish_held();
    return true;
}

void resident_add(size_t bytes)
{
    count_shared_write();
    atomic_fetch_add(&added_bytes, bytes);
    notes_publish_held();
}

void resident_sub(size_t bytes)
{
    count_shared_write();
    atomic_fetch_add(&removed_bytes, bytes);
    notes_publish_held();
}

size_t resident_bytes(void)
{
    for (;;) {
        uint64_t removed = atomic_load(&removed_bytes);
        uint64_t added = atomic_load(&added_bytes);

        if (atomic_load(&removed_bytes) == removed)
            return added - removed;
    }
}

uint64_t resident_unclaimed(uint64_t bytes)
{
    uint64_t excess = load_relaxed(&added_bytes) + bytes - load_relaxed(&claimed_bytes);

    return excess <= INT64_MAX ? excess : 0;
}

void resident_claim(uint64_t bytes)
{
    add_relaxed(&claimed_bytes, bytes);
}

void resident_drop_claim(void)
{
    store_relaxed(&claimed_bytes, load_relaxed(&added_bytes));
}
