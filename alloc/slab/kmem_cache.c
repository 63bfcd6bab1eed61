#include "alloc/slab/kmem_cache.h"

#include "alloc/slab/heap_pages.h"
#include "base/meta.h"
#include "base/name.h"

#include <errno.h>
#include <string.h>

/* An arena with this many slabs is dense enough for huge pages. */
#define DENSE_CACHE_SLABS 64

struct kmem_cache_counts {
    size_t objects;
    size_t slabs;
};

static uint64_t last_serial;
SPARSE static struct kmem_cache *_Atomic caches[KMEM_CACHES_MAX];

static uint64_t sum(const struct kmem_cache *cache, bool of_frees)
{
    uint64_t total = 0;

    for (const struct arena *arena = load_acquire(&cache->first_arena); arena != NULL;
         arena = arena->next_of_cache) {
        total += load_acquire(of_frees ? &arena->counts.freed : &arena->counts.allocated);
        for (const struct heap *heap = load_acquire(&arena->first_heap); heap != NULL;
             heap = heap->next)
            total += load_acquire(of_frees ? &heap->counts.freed : &heap->counts.allocated);
    }
    return total;
}

/* Under RANK_CACHES. While other threads use the cache, it may count too many objects. */
static struct kmem_cache_counts count(const struct kmem_cache *cache)
{
    uint64_t freed = sum(cache, true);
    struct kmem_cache_counts counts = {sum(cache, false) - freed, 0};

    for (const struct arena *arena = load_acquire(&cache->first_arena); arena != NULL;
         arena = arena->next_of_cache)
        counts.slabs += load_acquire(&arena->slab_count);
    return counts;
}

static int install(const struct kmem_cache_kind *kind, cgm_cache *handle)
{
    HOLD_LOCK(RANK_CACHES);
    for (size_t index = 0; index < KMEM_CACHES_MAX; index++) {
        if (load_relaxed(&caches[index]) == NULL)
            store_release(&caches[index], meta_alloc(sizeof(struct kmem_cache)));

        struct kmem_cache *cache = load_relaxed(&caches[index]);

        if (cache == NULL)
            return ENOMEM;
        if (load_relaxed(&cache->handle) == 0 && count(cache).slabs == 0) {
            *handle = ++last_serial * KMEM_CACHES_MAX + index;
            cache->kind = *kind;
            store_release(&cache->handle, *handle);
            return 0;
        }
    }
    return ENOSPC;
}

int kmem_cache_create(const char *name, size_t size, size_t alignment, cgm_construct_fn *construct,
                      void *argument, cgm_cache *handle)
{
    struct kmem_cache_kind kind = {.construct = construct, .argument = argument};
    size_t name_length = strnlen(name, CGM_NAME_MAX + 1);
    int error = name_check(name, name_length);

    if (error != 0)
        return error;
    /* A space would break slabinfo's columns. */
    if (memchr(name, ' ', name_length) != NULL || size == 0 || size > KMALLOC_MAX_CACHE_SIZE ||
        !is_power_of_two(alignment) || alignment > PAGE_BYTES)
        return EINVAL;

    /* A link inside the object needs a second word beside it, for the checks. */
    bool links_behind = construct != NULL || max_u64(size, alignment) <= LINK_BYTES;
    size_t link_bytes = links_behind ? LINK_BYTES : 0;

    memcpy(kind.name, name, name_length);
    kind.stride_bytes = align_up(size + link_bytes, max_u64(alignment, LINK_BYTES));
    kind.object_bytes = kind.stride_bytes - link_bytes;

    return install(&kind, handle);
}

/* It clears the handle and then reads the pins, and a pin does the reverse: one sees the other. */
int kmem_cache_destroy(cgm_cache handle, struct kmem_cache **destroyed)
{
    struct kmem_cache *cache = load_acquire(&caches[handle % KMEM_CACHES_MAX]);
    cgm_cache expected = handle;
    int error = ENOENT;

    HOLD_LOCK(RANK_CACHES);
    if (cache != NULL && handle != 0 &&
        atomic_compare_exchange_strong(&cache->handle, &expected, 0))
        error = atomic_load(&cache->pin_count) != 0 || count(cache).objects != 0 ? EBUSY : 0;
    if (error == EBUSY)
        store_release(&cache->handle, handle);
    *destroyed = cache;
    return error;
}

struct kmem_cache *kmem_cache_pin(cgm_cache handle)
{
    struct kmem_cache *cache = load_acquire(&caches[handle % KMEM_CACHES_MAX]);

    if (cache == NULL || handle == 0)
        return NULL;
    atomic_fetch_add(&cache->pin_count, 1);
    if (atomic_load(&cache->handle) == handle)
        return cache;
    kmem_cache_unpin(cache);

    /* A destroy that is about to fail puts the handle back. */
    HOLD_LOCK(RANK_CACHES);
    if (load_relaxed(&cache->handle) != handle)
        return NULL;
    atomic_fetch_add(&cache->pin_count, 1);
    return cache;
}

void kmem_cache_unpin(struct kmem_cache *cache)
{
    atomic_fetch_sub(&cache->pin_count, 1);
}

static struct arena *find_arena(const struct kmem_cache *cache, struct arena *arena)
{
    while (arena != NULL && arena->cache != cache)
        arena = load_acquire(&arena->next_of_payer);
    return arena;
}

struct arena *kmem_cache_arena(struct kmem_cache *cache, cgm_cache handle, struct arena *payers)
{
    struct arena *arena = find_arena(cache, payers);

    if (arena != NULL)
        return arena;
    HOLD_LOCK(RANK_ARENAS);
    arena = find_arena(cache, payers);
    if (arena == NULL && (arena = meta_alloc(sizeof(*arena))) != NULL) {
        arena_init(arena, payers->payer);
        arena->place = place_of_cache(payers->payer, handle);
        arena->cache = cache;
        arena->next_of_cache = load_relaxed(&cache->first_arena);
        store_relaxed(&arena->next_of_payer, load_relaxed(&payers->next_of_payer));
        store_release(&cache->first_arena, arena);
        store_release(&payers->next_of_payer, arena);
    }
    return arena;
}

bool kmem_cache_grow(struct arena *arena, owner_id owner, struct shortage *shortage)
{
    const struct kmem_cache_kind *kind = &arena->cache->kind;
    bool is_dense = load_relaxed(&arena->slab_count) >= DENSE_CACHE_SLABS;
    struct span_request request = {SLAB_BYTES, SLAB_BYTES, payer_page_kind(arena->payer, is_dense)};

    if (!payer_pay(arena->payer, SLAB_BYTES, shortage))
        return false;

    struct span *span = span_take(request, &shortage->limit);

    if (span == NULL) {
        payer_refund(arena->payer, SLAB_BYTES);
        return false;
    }
    wanted_bytes += span->is_zeroed ? SLAB_BYTES : 0;
    span->is_zeroed = false; /* All of it is touched below. */

    struct slab *slab = slab_create(span, (struct slab_plan){arena, arena->payer, owner,
                                                             CLASS_OF_CACHES, kind->object_bytes,
                                                             kind->stride_bytes, .is_paid = true});
    char *link = slab->start + slab_link_offset(slab);

    for (size_t i = 0; i < slab->capacity; i++) {
        if (kind->construct != NULL)
            kind->construct(slab->start + i * kind->stride_bytes, kind->argument);
        else if (heap_checks && link == slab->start)
            poison_object(slab->start + i * kind->stride_bytes, kind->stride_bytes);
    }
    free_list_link_run(link, slab->capacity, kind->stride_bytes, heap_checks);
    store_relaxed(&slab->uncarved, 0);
    store_relaxed(&slab->remote, remote_empty(REMOTE_FIRST));
    store_relaxed(&slab->free_list, link);
    add_relaxed(&arena->slab_count, 1);
    shelf_lock(&arena->orphans);
    shelf_move(slab, &arena->orphans, true);
    shelf_unlock(&arena->orphans);
    return true;
}

/* ---- slabinfo ---- */

static void add_row(struct text *text, const char *name, size_t stride_bytes,
                    struct kmem_cache_counts counts)
{
    size_t per_slab = SLAB_BYTES / stride_bytes;

    text_add(text,
             "%-17s %6" PRIu64 " %6" PRIu64 " %6" PRIu64 " %4" PRIu64 " %4" PRIu64
             " : tunables    0    0    0 : slabdata %6" PRIu64 " %6" PRIu64 "      0\n",
             name, counts.objects, counts.slabs * per_slab, stride_bytes, per_slab,
             SLAB_BYTES / PAGE_BYTES, counts.slabs, counts.slabs);
}

/* The text is the program's memory, so it is written without the lock. */
static void add_cache(struct text *text, const struct kmem_cache *cache)
{
    global_lock(RANK_CACHES);
    bool exists = load_relaxed(&cache->handle) != 0;
    struct kmem_cache_kind kind = cache->kind;
    struct kmem_cache_counts counts = count(cache);

    global_unlock(RANK_CACHES);
    if (exists)
        add_row(text, kind.name, kind.stride_bytes, counts);
}

static void count_slab(const struct slab *slab, struct kmem_cache_counts *by_class)
{
    size_t object_bytes = load_relaxed(&slab->object_bytes);

    if (object_bytes == 0 || object_bytes > KMALLOC_MAX_CACHE_SIZE ||
        load_acquire(&slab->shelf) == NULL || slab->size_class == CLASS_OF_CACHES)
        return;

    struct kmem_cache_counts *counts = &by_class[size_class_of(object_bytes)];
    struct chain remote = chain_unpack(load_relaxed(&slab->remote));

    counts->slabs++;
    counts->objects += sub_or_zero(load_relaxed(&slab->countdown) + load_relaxed(&slab->uncounted),
                                   (uint64_t)remote.count + (remote.mode == REMOTE_CURRENT));
}

void slabinfo_add(struct text *text)
{
    struct kmem_cache_counts by_class[SIZE_CLASS_COUNT] = {0};
    const struct slab *slab;

    text_add(text, "slabinfo - version: 2.1\n"
                   "# name            <active_objs> <num_objs> <objsize> <objperslab> "
                   "<pagesperslab> : tunables <limit> <batchcount> <sharedfactor> : "
                   "slabdata <active_slabs> <num_slabs> <sharedavail>\n");
    for (size_t index = 0; index < KMEM_CACHES_MAX && load_acquire(&caches[index]) != NULL; index++)
        add_cache(text, load_relaxed(&caches[index]));

    for (size_t block = 0; (slab = page_map_next_record(&block)) != NULL;)
        count_slab(slab, by_class);
    for (unsigned size_class = 0; size_class < SIZE_CLASS_COUNT; size_class++) {
        char buffer[16];
        struct text name = text_in(buffer, sizeof(buffer));

        text_add(&name, "kmalloc-%u", size_class_bytes[size_class]);
        add_row(text, buffer, size_class_bytes[size_class], by_class[size_class]);
    }
}
