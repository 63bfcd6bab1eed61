#include "accounting/stock/thread_stock.h"

#include "base/meta.h"

#include <string.h>

static size_t table_bytes(uint32_t mask)
{
    return ((size_t)mask + 1) * sizeof(struct byte_stock);
}

bool thread_stock_init(struct thread_stock *stocks, struct heap *first_heap)
{
    stocks->current = &stocks->parked;
    stocks->first_heap = first_heap;
    stocks->mask = THREAD_STOCK_FIRST_COUNT - 1;
    stocks->table = meta_alloc(table_bytes(stocks->mask));
    return stocks->table != NULL;
}

static uint32_t large_places(uint32_t mask)
{
    return mask < THREAD_STOCK_SMALL_COUNT ? 0 : mask + 1;
}

/*
 * Only an empty table shrinks, and no two stocks can collide under a wider mask. With no memory or
 * allowance, the old table goes on serving.
 */
static void resize(struct thread_stock *stocks, uint32_t mask)
{
    static _Atomic uint32_t taken_places; /* Of the allowance. It orders nothing. */
    uint32_t change = large_places(mask) - large_places(stocks->mask); /* Wraps to give back. */
    bool is_allowed = add_relaxed(&taken_places, change) + change <= THREAD_STOCK_LARGE_TOTAL;
    struct byte_stock *table =
        is_allowed || large_places(mask) == 0 ? meta_alloc(table_bytes(mask)) : NULL;

    stocks->eviction_count = 0;
    if (table == NULL) {
        sub_relaxed(&taken_places, change);
        return;
    }
    for (uint32_t i = 0; i <= stocks->mask; i++) {
        const struct byte_stock *stock = &stocks->table[i];

        if (stock->owner != OWNER_NONE)
            memcpy(&table[stock->owner & mask], stock, sizeof(*stock));
    }
    if (*stocks->current != NULL)
        *stocks->current = &table[(*stocks->current)->owner & mask];
    meta_free(stocks->table, table_bytes(stocks->mask));
    stocks->table = table;
    stocks->mask = mask;
}

static void detach_if_dying(struct thread_stock *stocks, struct byte_stock *stock)
{
    if (stock->owner != OWNER_NONE && stock != *stocks->current &&
        obj_cgroup_is_dying(obj_cgroup_at(stock->owner)))
        byte_stock_detach(stock);
}

static void sweep_locked(struct thread_stock *stocks)
{
    stocks->kills_swept = load_relaxed(&owner_counts.kill_count);
    for (uint32_t i = 0; i <= stocks->mask; i++)
        detach_if_dying(stocks, &stocks->table[i]);
}

/* Sweeping and growing visit the whole table, so each waits for a like number of misses. */
static struct byte_stock *place_for(struct thread_stock *stocks, owner_id owner)
{
    if (thread_stock_place(stocks, owner)->owner == owner)
        return thread_stock_place(stocks, owner);
    if (load_relaxed(&owner_counts.kill_count) - stocks->kills_swept > stocks->mask / 4)
        sweep_locked(stocks);
    if (thread_stock_place(stocks, owner)->owner != OWNER_NONE &&
        ++stocks->eviction_count > stocks->mask / 4 && stocks->mask + 1 < THREAD_STOCK_MAX_COUNT)
        resize(stocks, stocks->mask * 2 + 1);
    return thread_stock_place(stocks, owner);
}

static struct byte_stock *occupy(const struct thread_stock *stocks, struct byte_stock *stock,
                                 struct obj_cgroup *objcg)
{
    owner_id base = obj_cgroup_base(objcg)->id;

    if (stock->owner == objcg->id)
        return stock;
    byte_stock_detach(stock);
    byte_stock_attach(stock, objcg, stocks->first_heap);

    /* Without membarrier, nobody else can take back what the base's stock still holds. */
    if (base != objcg->id && thread_stock_place(stocks, base)->owner == base) {
        byte_stock_close(thread_stock_place(stocks, base));
        thread_stock_place(stocks, base)->heap = stocks->first_heap;
    }
    return stock;
}

struct byte_stock *thread_stock_attach(struct thread_stock *stocks, struct obj_cgroup *objcg)
{
    struct byte_stock *stock = place_for(stocks, objcg->id);

    return stock == *stocks->current && stock->owner != objcg->id ? NULL
                                                                  : occupy(stocks, stock, objcg);
}

void thread_stock_switch(struct thread_stock *stocks, struct obj_cgroup *objcg)
{
    thread_stock_lock(stocks);
    struct byte_stock *stock = occupy(stocks, place_for(stocks, objcg->id), objcg);
    struct byte_stock *previous = *stocks->current;

    *stocks->current = stock;
    if (previous != NULL)
        detach_if_dying(stocks, previous);
    thread_stock_unlock(stocks);
}

int thread_stock_leave_dying(struct thread_stock *stocks)
{
    if (likely(!obj_cgroup_is_dying(thread_stock_objcg(stocks))) || thread_stock_is_killed(stocks))
        return 0;

    AUTO_PUT struct obj_cgroup *survivor = NULL;
    int error = obj_cgroup_open_survivor(obj_cgroup_slot(thread_stock_objcg(stocks)), &survivor);

    if (error == 0)
        thread_stock_switch(stocks, survivor);
    return error;
}

void thread_stock_forget(struct thread_stock *stocks, owner_id owner)
{
    const struct own_slabs *slabs = obj_cgroup_at(owner)->slabs;

    thread_stock_leave_dying(stocks);
    thread_stock_lock(stocks);
    detach_if_dying(stocks, thread_stock_place(stocks, owner));
    if (slabs != NULL)
        detach_if_dying(stocks, thread_stock_place(stocks, slabs->base));
    thread_stock_unlock(stocks);
}

void thread_stock_sweep(struct thread_stock *stocks)
{
    thread_stock_leave_dying(stocks);
    thread_stock_lock(stocks);
    sweep_locked(stocks);
    thread_stock_unlock(stocks);
}

void thread_stock_empty(struct thread_stock *stocks)
{
    thread_stock_lock(stocks);
    stocks->current = &stocks->parked;
    stocks->parked = NULL;
    stocks->eviction_count = 0;
    for (uint32_t i = 0; i <= stocks->mask; i++)
        byte_stock_detach(&stocks->table[i]);
    if (large_places(stocks->mask) != 0)
        resize(stocks, THREAD_STOCK_FIRST_COUNT - 1);
    thread_stock_unlock(stocks);
}
