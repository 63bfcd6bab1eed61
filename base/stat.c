#include "base/stat.h"

#include "base/lock.h"

static struct {
    /* Makes a fold one step in the eyes of stat_sum, and guards the list. */
    _Alignas(CACHE_LINE_BYTES) struct lock lock;
    _Atomic int64_t totals[STAT_COUNT];
    _Atomic uint64_t fold_count;
    struct stat_deltas *first;
} stats;

void stat_lock(void)
{
    lock_take(&stats.lock, RANK_STATS);
}

void stat_unlock(void)
{
    lock_release(&stats.lock, RANK_STATS);
}

void stat_register(struct stat_deltas *deltas)
{
    stat_lock();
    deltas->next = stats.first;
    stats.first = deltas;
    stat_unlock();
}

void stat_fold(struct stat_deltas *deltas, enum stat_kind kind, int64_t bytes)
{
    bool has_delta = deltas != NULL && load_relaxed(&deltas->bytes[kind]) != 0;

    if (has_delta)
        stat_lock();
    add_relaxed(&stats.totals[kind], bytes);
    add_relaxed(&stats.fold_count, 1);
    if (has_delta) {
        store_relaxed(&deltas->bytes[kind], 0);
        stat_unlock();
    }
}

static uint64_t at_least_zero(int64_t bytes)
{
    return bytes < 0 ? 0 : (uint64_t)bytes;
}

uint64_t stat_read(enum stat_kind kind)
{
    return at_least_zero(load_relaxed(&stats.totals[kind]));
}

uint64_t stat_sum(enum stat_kind kind)
{
    stat_lock();
    int64_t sum = load_relaxed(&stats.totals[kind]);

    for (const struct stat_deltas *deltas = stats.first; deltas != NULL; deltas = deltas->next)
        sum += load_relaxed(&deltas->bytes[kind]);
    stat_unlock();
    return at_least_zero(sum);
}

uint64_t stat_fold_count(void)
{
    return load_relaxed(&stats.fold_count);
}
