/* A tour of the allocator and the ledger: slabs, spans, mappings, groups, threads and fork. */
#include "tests/faults/workload.h"
#include "tests/support/invariants.h"

#include <semaphore.h>

#define OBJECTS_MAX 4096
#define LIMIT_BYTES (1 * MIB)
#define TOUCHED_BYTES (128 * KIB) /* Of a larger object, only the ends are written and read. */

/* Enough to outgrow the first chunk of each table, or the first pages of the file. */
#define PRIVATE_GROUP_COUNT 2100
#define SHARED_GROUP_COUNT 40

struct object {
    unsigned char *bytes;
    size_t usable_bytes;
};

/* Threads take turns, so none of this needs a lock. */
static struct object objects[OBJECTS_MAX];
static size_t object_count;
static uint64_t explicit_bytes;

/* ---- Objects whose content is known ---- */

static void require_filled(const unsigned char *bytes, size_t size_bytes, unsigned char value)
{
    size_t part_bytes = min_u64(size_bytes, TOUCHED_BYTES);
    const unsigned char *tail = bytes + size_bytes - part_bytes;

    test_require(bytes[0] == value && memcmp(bytes, bytes + 1, part_bytes - 1) == 0);
    test_require(tail[0] == value && memcmp(tail, tail + 1, part_bytes - 1) == 0);
}

static unsigned char mark_of(const struct object *object)
{
    return (unsigned char)(1 + (object - objects) % 255);
}

static void adopt(struct object *object, void *bytes)
{
    *object = (struct object){bytes, malloc_usable_size(bytes)};

    size_t part_bytes = min_u64(object->usable_bytes, TOUCHED_BYTES);

    memset(object->bytes, mark_of(object), part_bytes);
    memset(object->bytes + object->usable_bytes - part_bytes, mark_of(object), part_bytes);
}

/* Takes the result of an allocation. NULL if that was refused. */
static struct object *keep(void *bytes)
{
    if (!workload_succeeded(bytes != NULL))
        return NULL;
    test_require(object_count < OBJECTS_MAX);
    adopt(&objects[object_count], bytes);
    return &objects[object_count++];
}

static void keep_zeroed(size_t size_bytes)
{
    unsigned char *bytes = calloc(1, size_bytes);

    if (bytes != NULL)
        require_filled(bytes, size_bytes, 0);
    keep(bytes);
}

static void release(struct object *object)
{
    if (object->bytes == NULL)
        return;
    require_filled(object->bytes, object->usable_bytes, mark_of(object));
    errno = EDOM;
    free(object->bytes);
    test_require(errno == EDOM);
    *object = (struct object){0};
}

static void release_from(size_t first, size_t step)
{
    for (size_t i = first; i < object_count; i += step)
        release(&objects[i]);
}

static void resize(struct object *object, size_t size_bytes)
{
    unsigned char *bytes = realloc(object->bytes, size_bytes);

    test_require(bytes != NULL || size_bytes > object->usable_bytes);
    if (!workload_succeeded(bytes != NULL)) {
        test_require(malloc_usable_size(object->bytes) == object->usable_bytes);
        return;
    }
    test_require(malloc_usable_size(bytes) >= size_bytes);
    require_filled(bytes, min_u64(min_u64(size_bytes, object->usable_bytes), TOUCHED_BYTES),
                   mark_of(object));
    adopt(object, bytes);
}

static void require_exact_books(void)
{
    uint64_t live_bytes = explicit_bytes;

    for (size_t i = 0; i < object_count; i++)
        live_bytes += objects[i].usable_bytes;
    test_require(test_live(cgm_home()) == live_bytes);
    test_require_invariants();
}

/* The home group stands in for one that could not be made. */
static cgm_group new_group(void)
{
    cgm_group group = cgm_create(cgm_home(), NULL, 0);

    return workload_succeeded(group != 0) ? group : cgm_home();
}

/* ---- The tour ---- */

static void use_slabs_and_spans(void)
{
    for (size_t size_bytes = 8; size_bytes < 2 * MIB; size_bytes += size_bytes / 2)
        keep(malloc(size_bytes));
    for (size_t alignment = 64; alignment <= 4 * MIB; alignment *= 16) {
        struct object *object = keep(aligned_alloc(alignment, 100));

        test_require(object == NULL || (uintptr_t)object->bytes % alignment == 0);
    }

    struct object *page = keep(valloc(1));

    test_require(page == NULL || (uintptr_t)page->bytes % os_page_bytes() == 0);
}

static void grow_and_shrink(void)
{
    static const size_t sizes[] = {3000,     20 * KIB, 300 * KIB, 17 * MIB, 50 * MIB + 1,
                                   18 * MIB, 40 * KIB, 12 * KIB,  24};
    struct object *object = keep(malloc(10));

    for (size_t i = 0; object != NULL && i < ARRAY_COUNT(sizes); i++)
        resize(object, sizes[i]);
}

static void use_a_block_that_needs_the_kernels_consent(void)
{
    void *block = malloc(256 * MIB);

    if (workload_succeeded(block != NULL))
        free(block);
}

/* Neighbours stay, so that purged runs start and end inside large kernel pages. */
static void reuse_purged_memory(void)
{
    size_t first = object_count;

    for (size_t i = 0; i < 24; i++)
        keep(malloc(12 * KIB + i % 3 * 8 * KIB));
    for (size_t step = 2; step > 0; step--) {
        release_from(first, step);
        malloc_trim(0);
        for (size_t i = 0; i < 24; i++)
            keep_zeroed(12 * KIB + i % 3 * 8 * KIB);
    }
    keep_zeroed(100);
    keep_zeroed(16 * MIB);
}

static void share_slabs_among_many_groups(size_t group_count)
{
    size_t first = object_count;

    for (size_t i = 0; i < group_count; i++)
        keep(cgm_malloc(new_group(), i % 2 == 0 ? 16 : 200));
    for (size_t i = first; i < object_count; i += 8) {
        cgm_group owner = cgm_owner(objects[i].bytes);

        test_require(owner == cgm_home() || cgm_remove(owner) == 0);
    }
    release_from(first, 3);
}

static void transfer_and_charge(void)
{
    cgm_group group = new_group();
    struct object *object = keep(malloc(48));

    if (object != NULL) {
        bool moved = workload_succeeded(cgm_transfer(object->bytes, group) == 0);

        test_require(cgm_owner(object->bytes) == (moved ? group : cgm_home()));
    }
    if (workload_succeeded(cgm_charge(cgm_home(), 12345) == 0))
        explicit_bytes += 12345;
}

static void use_a_cache(void)
{
    cgm_cache cache = cgm_cache_create("faults", 6000, 0, NULL, NULL, 0);
    void *batch[400];

    if (!workload_succeeded(cache != 0) ||
        !workload_succeeded(cgm_cache_alloc_bulk(cache, ARRAY_COUNT(batch), batch) == 0))
        return;
    keep(batch[0]);
    cgm_free_bulk(ARRAY_COUNT(batch) - 1, batch + 1);
}

struct sleeper {
    cgm_group group;
    sem_t has_stock;
    sem_t may_end;
};

static void *take_stock_and_sleep(void *arg)
{
    struct sleeper *sleeper = arg;

    release_from(0, 5);
    keep(cgm_malloc(sleeper->group, 64));
    sem_post(&sleeper->has_stock);
    sem_wait(&sleeper->may_end);
    keep(malloc(700));
    return NULL;
}

static void fill_to_the_limit(cgm_group group)
{
    struct test_pile pile = {0};

    test_pile_fill(&pile, group, 8 * KIB);
    if (cgm_last_refusal(NULL) != CGM_REFUSED_BY_MAX)
        workload_succeeded(false);
    else if (test_process_get(CGM_MEMBARRIER) == 1)
        test_require(test_live(group) + 8 * KIB > LIMIT_BYTES);
    test_require(test_live(group) <= LIMIT_BYTES);
    test_pile_free(&pile);
}

static void drain_a_sleeping_thread(void)
{
    struct sleeper sleeper = {.group = new_group()};
    pthread_t thread;

    if (sleeper.group == cgm_home() ||
        !workload_succeeded(cgm_set(sleeper.group, CGM_MAX, LIMIT_BYTES) == 0))
        return;
    sem_init(&sleeper.has_stock, 0, 0);
    sem_init(&sleeper.may_end, 0, 0);
    test_require(pthread_create(&thread, NULL, take_stock_and_sleep, &sleeper) == 0);
    sem_wait(&sleeper.has_stock);
    fill_to_the_limit(sleeper.group);
    sem_post(&sleeper.may_end);
    test_thread_join(thread);
}

static void use_the_inherited_heap(void)
{
    release_from(1, 7);
    keep(malloc(100));
    keep(malloc(3 * MIB));
}

static void recover(void)
{
    size_t held_count = object_count;

    kernel_heal();
    require_exact_books();
    keep_zeroed(40);
    keep_zeroed(100 * KIB);
    keep(cgm_malloc(new_group(), 16 * MIB));
    test_require(object_count == held_count + 3 &&
                 cgm_owner(objects[object_count - 1].bytes) != cgm_home());

    release_from(0, 1);
    test_require(cgm_uncharge(cgm_home(), explicit_bytes) == 0);
    explicit_bytes = 0;
    malloc_trim(0);
    require_exact_books();
    test_require(test_process_get(CGM_LARGE_BYTES) == 0);
    test_require(test_process_get(CGM_SLAB_BYTES) == 0);
}

void memory_tour(void)
{
    use_slabs_and_spans();
    grow_and_shrink();
    use_a_block_that_needs_the_kernels_consent();
    reuse_purged_memory();
    share_slabs_among_many_groups(cgm_ledger_path() != NULL ? SHARED_GROUP_COUNT
                                                            : PRIVATE_GROUP_COUNT);
    transfer_and_charge();
    use_a_cache();
    drain_a_sleeping_thread();
    workload_fork(use_the_inherited_heap);
    recover();
}
