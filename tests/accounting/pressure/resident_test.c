/* The ceiling on resident memory, and how it and the kernel's own limits meet the budgets. */
#include "tests/accounting/pressure/cache.h"

#include <sys/resource.h>
#include <unistd.h>

#define CEILING_BYTES (96 * MIB)
#define ROUND_BYTES (32 * MIB)

/* Fills 32 MiB with one size, then keeps one object for each page. False if refused. */
static bool fragment(struct test_pile *kept, size_t size_bytes, size_t *peak_rss_bytes)
{
    struct test_pile round = {0};
    bool fits = true;

    while (fits && round.usable_bytes < ROUND_BYTES)
        fits = test_pile_add(&round, cgm_home(), size_bytes);
    test_require(fits || (errno == ENOMEM && cgm_last_refusal(NULL) == CGM_REFUSED_BY_RESIDENT));
    *peak_rss_bytes = max_u64(*peak_rss_bytes, test_rss_bytes());

    for (size_t i = 0; round.top != NULL; i++) {
        void **object = round.top;

        round.top = *object;
        if (i % (4096 / size_bytes) != 0) {
            free(object);
            continue;
        }
        *object = kept->top;
        kept->top = object;
        kept->count++;
        kept->usable_bytes += size_bytes;
    }
    return fits;
}

static int fragment_until_refused(const char *mode)
{
    static const size_t sizes[] = {64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384};
    struct test_pile kept = {0};
    size_t rss_before = test_rss_bytes();
    size_t peak_rss = 0;
    unsigned refusal_count = 0;

    if (strcmp(mode, "call") == 0)
        test_require(cgm_process_set(CGM_RESIDENT_MAX, CEILING_BYTES) == 0);
    test_require(test_process_get(CGM_RESIDENT_MAX) == CEILING_BYTES);
    for (size_t i = 0; i < ARRAY_COUNT(sizes); i++)
        refusal_count += !fragment(&kept, sizes[i], &peak_rss);

    fprintf(stderr, "RSS grew from %zu to %zu\n", rss_before, peak_rss);
    test_require(refusal_count > 0 && test_live(cgm_home()) < CEILING_BYTES / 10);
    test_require(!test_rss_is_ours() || peak_rss <= CEILING_BYTES + CEILING_BYTES / 10);
    test_require(!test_rss_is_ours() || peak_rss >= CEILING_BYTES - CEILING_BYTES / 10);

    /* Whatever is free is purged before anything is refused. */
    test_pile_free(&kept);

    char *block = malloc(CEILING_BYTES - 8 * MIB);

    test_require(block != NULL);
    memset(block, 1, CEILING_BYTES - 8 * MIB);
    test_require(!test_rss_is_ours() || test_rss_bytes() <= CEILING_BYTES + CEILING_BYTES / 10);
    free(block);
    return 0;
}

static void a_ceiling_set_by_a_call_bounds_a_fragmented_heap(void **state)
{
    (void)state;
    struct test_child child;

    test_run_self(&child, "call", NULL);
    assert_child_exited(&child, 0);
}

static void so_does_one_from_the_environment(void **state)
{
    (void)state;
    struct test_child child;

    test_run_self(&child, "environment", (const char *[]){"CGMALLOC_RESIDENT_MAX=96M", NULL});
    assert_child_exited(&child, 0);
}

static void leave_room_under_the_ceiling(uint64_t bytes)
{
    malloc_trim(0);
    test_require(cgm_process_set(CGM_RESIDENT_MAX, test_process_get(CGM_RESIDENT) + bytes) == 0);
}

/* The peak shows a charge that was made and undone, which could have crowded out another. */
static void require_refused_uncharged(size_t size_bytes, cgm_refusal reason)
{
    cgm_group group = test_group(cgm_home(), 2 * size_bytes);
    void *object = cgm_malloc(group, 16);

    test_require(cgm_malloc(group, size_bytes) == NULL && cgm_last_refusal(NULL) == reason);
    test_require(cgm_realloc(object, size_bytes) == NULL && cgm_last_refusal(NULL) == reason);
    test_require(test_get(group, CGM_PEAK) < size_bytes);
}

static void ask_past_the_ceiling(void *arg)
{
    (void)arg;
    test_require(cgm_malloc(cgm_home(), 20 * MIB) != NULL);
    leave_room_under_the_ceiling(4 * MIB);
    require_refused_uncharged(5 * MIB, CGM_REFUSED_BY_RESIDENT);
    require_refused_uncharged(100 * MIB, CGM_REFUSED_BY_RESIDENT);
}

static void what_the_ceiling_refuses_is_never_charged(void **state)
{
    (void)state;
    assert_passes_in_a_child(ask_past_the_ceiling, NULL);
}

static void ask_a_cache_past_the_ceiling(void *arg)
{
    static void *objects[2048];
    cgm_group group = test_group(cgm_home(), CGM_UNLIMITED);
    cgm_cache cache = cgm_cache_create("pages", 4 * KIB, 0, NULL, NULL, 0);

    (void)arg;
    cgm_enter(group);
    leave_room_under_the_ceiling(MIB);
    test_require(cgm_cache_alloc_bulk(cache, ARRAY_COUNT(objects), objects) == -1);
    test_require(cgm_last_refusal(NULL) == CGM_REFUSED_BY_RESIDENT);
    test_require(test_get(group, CGM_PEAK) == 0 && cgm_cache_destroy(cache) == 0);
}

static void a_batch_that_the_ceiling_refuses_is_never_charged(void **state)
{
    (void)state;
    assert_passes_in_a_child(ask_a_cache_past_the_ceiling, NULL);
}

static void ask_a_full_cache_for_more_than_the_ceiling(void *arg)
{
    struct cache cache;

    (void)arg;
    cache_open(&cache, test_group(cgm_home(), 64 * MIB), MIB, CGM_SHRINK_DIRECT);
    cache_fill(&cache, 16 * MIB);
    leave_room_under_the_ceiling(MIB);
    test_set(cache.group, CGM_AT_MAX, CGM_AT_MAX_ABORT);
    test_require(cgm_malloc(cache.group, 60 * MIB) == NULL);
    test_require(cgm_last_refusal(NULL) == CGM_REFUSED_BY_RESIDENT);
    test_require(test_live(cache.group) == 16 * MIB && test_get(cache.group, CGM_EVENTS_MAX) == 0);
}

static void no_cache_is_emptied_for_an_object_larger_than_the_ceiling(void **state)
{
    (void)state;
    assert_passes_in_a_child(ask_a_full_cache_for_more_than_the_ceiling, NULL);
}

static void grow_beside_two_caches(void *size_bytes)
{
    cgm_group neighbour = test_group(cgm_home(), CGM_UNLIMITED);
    struct test_pile pile = {0};
    struct cache protected;
    struct cache cache;

    cache_open(&protected, test_group(cgm_home(), CGM_UNLIMITED), KIB, CGM_SHRINK_DIRECT);
    cache_open(&cache, test_group(cgm_home(), CGM_UNLIMITED), 256, CGM_SHRINK_DIRECT);
    test_set(protected.group, CGM_MIN, 4 * MIB);
    test_set(cgm_home(), CGM_AT_MAX, CGM_AT_MAX_ABORT);
    cache_fill(&protected, 4 * MIB);
    cache_fill(&cache, 16 * MIB);
    leave_room_under_the_ceiling(0);

    test_pile_fill(&pile, neighbour, *(size_t *)size_bytes);
    test_require(cgm_last_refusal(NULL) == CGM_REFUSED_BY_RESIDENT);
    test_require(pile.usable_bytes >= 14 * MIB && test_live(protected.group) == 4 * MIB);
    test_require(test_get(cgm_home(), CGM_LOCAL_EVENTS_MAX) > 1);
    test_require(test_get(cgm_home(), CGM_EVENTS_OOM) == 1);
}

static void the_ceiling_runs_direct_shrinkers_and_counts_events(void **state)
{
    (void)state;
    assert_passes_in_a_child(grow_beside_two_caches, &(size_t){4000});
    assert_passes_in_a_child(grow_beside_two_caches, &(size_t){100 * KIB});
}

static void ask_past_the_data_limit(void *arg)
{
    (void)arg;
    test_require(setrlimit(RLIMIT_DATA, &(struct rlimit){64 * MIB, 64 * MIB}) == 0);
    require_refused_uncharged(100 * MIB, CGM_REFUSED_BY_OS);
}

static void a_large_block_that_the_kernel_refuses_is_never_charged(void **state)
{
    (void)state;
    if (!test_rss_is_ours())
        skip();
    assert_passes_in_a_child(ask_past_the_data_limit, NULL);
}

static void cycle_a_cache_at_the_ceiling(void *limit_key)
{
    struct cache cache;

    cache_open(&cache, test_group(cgm_home(), CGM_UNLIMITED), 4 * MIB, CGM_SHRINK_DIRECT);
    test_set(cache.group, *(cgm_key *)limit_key, 16 * MIB);
    test_set(cache.group, CGM_THROTTLE, 1);
    leave_room_under_the_ceiling(18 * MIB);
    cache_fill(&cache, 64 * MIB);
}

static void direct_shrinkers_make_room_under_the_ceiling_too(void **state)
{
    (void)state;
    assert_passes_in_a_child(cycle_a_cache_at_the_ceiling, &(cgm_key){CGM_MAX});
    assert_passes_in_a_child(cycle_a_cache_at_the_ceiling, &(cgm_key){CGM_HIGH});
}

static void cycle_a_cache_at_the_data_limit(void *arg)
{
    struct cache cache;

    (void)arg;
    test_require(setrlimit(RLIMIT_DATA, &(struct rlimit){180 * MIB, 180 * MIB}) == 0);
    cache_open(&cache, test_group(cgm_home(), 128 * MIB), 64 * MIB, CGM_SHRINK_DIRECT);
    cache_fill(&cache, 256 * MIB);
}

static void direct_shrinkers_make_room_under_the_kernels_limit_too(void **state)
{
    (void)state;
    if (!test_rss_is_ours())
        skip();
    assert_passes_in_a_child(cycle_a_cache_at_the_data_limit, NULL);
}

static void free_and_reuse_at_the_ceiling(void *arg)
{
    enum {
        COUNT = 50000
    };
    static void *objects[COUNT];

    (void)arg;
    leave_room_under_the_ceiling(16 * MIB);
    for (size_t i = 0; i < COUNT; i++)
        objects[i] = cgm_malloc(cgm_home(), 64);
    test_require(cgm_process_set(CGM_RESIDENT_MAX, test_process_get(CGM_RESIDENT)) == 0);
    for (size_t i = 0; i < COUNT; i += 2)
        cgm_free(objects[i]);
    for (size_t i = 0; i < COUNT; i += 2)
        test_require(cgm_malloc(cgm_home(), 64) != NULL);
}

static void freed_objects_are_reused_when_the_newest_slab_may_not_grow(void **state)
{
    (void)state;
    assert_passes_in_a_child(free_and_reuse_at_the_ceiling, NULL);
}

static void *use_every_size_and_sleep(void *sleeper_count)
{
    for (size_t size_bytes = 16; size_bytes <= 8 * KIB; size_bytes += size_bytes / 8 + 1) {
        void *object = cgm_malloc(cgm_home(), size_bytes);

        test_require(object != NULL);
        cgm_free(object);
    }
    ++*(atomic_uint *)sleeper_count;
    pause();
    return NULL;
}

static void allocate_beside_sleepers(void *arg)
{
    static atomic_uint sleeper_count;

    (void)arg;
    leave_room_under_the_ceiling(64 * MIB);
    for (unsigned i = 1; i <= 64; i++) {
        test_thread_start(use_every_size_and_sleep, &sleeper_count);
        await_count(&sleeper_count, i);
    }
    test_require(cgm_malloc(cgm_home(), 40 * MIB) != NULL);
}

static void the_untouched_part_of_sleeping_threads_slabs_does_not_count(void **state)
{
    (void)state;
    if (getpagesize() != 4 * KIB)
        skip();
    assert_passes_in_a_child(allocate_beside_sleepers, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_ceiling_set_by_a_call_bounds_a_fragmented_heap),
        cmocka_unit_test(so_does_one_from_the_environment),
        cmocka_unit_test(what_the_ceiling_refuses_is_never_charged),
        cmocka_unit_test(a_batch_that_the_ceiling_refuses_is_never_charged),
        cmocka_unit_test(no_cache_is_emptied_for_an_object_larger_than_the_ceiling),
        cmocka_unit_test(the_ceiling_runs_direct_shrinkers_and_counts_events),
        cmocka_unit_test(a_large_block_that_the_kernel_refuses_is_never_charged),
        cmocka_unit_test(direct_shrinkers_make_room_under_the_ceiling_too),
        cmocka_unit_test(the_untouched_part_of_sleeping_threads_slabs_does_not_count),
        cmocka_unit_test(direct_shrinkers_make_room_under_the_kernels_limit_too),
        cmocka_unit_test(freed_objects_are_reused_when_the_newest_slab_may_not_grow),
    };

    return argc > 1 ? fragment_until_refused(argv[1]) : cmocka_run_group_tests(tests, NULL, NULL);
}
