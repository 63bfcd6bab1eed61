/* Limits on address space, the number of mappings, huge pages and core dumps. */
#include "tests/field/field.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* The program, its libraries and its stack, with our tables and a part-used region. */
#ifdef __aarch64__
#define OVERHEAD_MAX_BYTES (32 * MIB) /* The page map's leaves are twice as large. */
#else
#define OVERHEAD_MAX_BYTES (24 * MIB)
#endif

/* ---- Limits ---- */

static void set_limit(int resource, size_t bytes)
{
    struct rlimit limit;

    test_require(getrlimit(resource, &limit) == 0);
    limit.rlim_cur = bytes;
    test_require(setrlimit(resource, &limit) == 0);
}

static size_t tightest_limit_bytes(void)
{
    struct rlimit space;
    struct rlimit data;

    test_require(getrlimit(RLIMIT_AS, &space) == 0 && getrlimit(RLIMIT_DATA, &data) == 0);
    return min_u64(space.rlim_cur, data.rlim_cur);
}

/* Each size must be able to use the address space that the one before has freed. */
static void fill_the_limit_with_each_size(void)
{
    size_t limit_bytes = tightest_limit_bytes();
    const size_t sizes[] = {8 * KIB, 16 * MIB, 64 * KIB, limit_bytes / 2, 1 * MIB};
    cgm_group tenant = test_group(cgm_home(), CGM_UNLIMITED);

    for (size_t i = 0; i < ARRAY_COUNT(sizes); i++) {
        struct test_pile pile = {0};

        test_pile_fill(&pile, tenant, sizes[i]);
        test_require(cgm_last_refusal(NULL) == CGM_REFUSED_BY_OS);
        test_require(test_live(tenant) == pile.usable_bytes);

        size_t reached_bytes = pile.usable_bytes + sizes[i];

        test_pile_free(&pile);
        assert_at_most(sub_or_zero(limit_bytes, reached_bytes), OVERHEAD_MAX_BYTES);
    }
}

static void nearly_all_of_a_limit_set_before_the_start_is_usable(void)
{
    static const int resources[] = {RLIMIT_DATA, RLIMIT_AS};

    for (size_t i = 0; i < ARRAY_COUNT(resources); i++) {
        for (size_t bytes = 64 * MIB; bytes <= 1024 * MIB; bytes *= 4) {
            set_limit(resources[i], bytes);
            /* Huge pages would make all of it resident. */
            assert_mode_passes("fill", "CGMALLOC_HUGE_PAGES=0");
        }
    }
}

static void nearly_all_of_a_limit_lowered_later_is_usable(void)
{
    struct test_pile pile = {0};

    pile_up(&pile, cgm_home(), 1 * MIB, 120 * MIB);
    test_pile_free(&pile);
    set_limit(RLIMIT_AS, 96 * MIB);
    fill_the_limit_with_each_size();
}

static void one_buffer_can_grow_to_most_of_a_limit(void)
{
    size_t bytes = 128 * MIB;
    char *buffer = malloc(bytes);

    /* With a neighbour in the way it must move, and there is no room for two of it. */
    (void)mmap(buffer + bytes, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    set_limit(RLIMIT_AS, 256 * MIB);
    for (void *grown; (grown = realloc(buffer, bytes + 1 * MIB)) != NULL; bytes += 1 * MIB)
        buffer = grown;
    free(buffer);

    assert_at_most(256 * MIB - bytes, OVERHEAD_MAX_BYTES);
}

static void every_entry_point_fails_with_enomem_at_a_limit(void)
{
    const size_t bytes = 128 * MIB;
    char *kept = strdup("kept");
    void *object = NULL;

    set_limit(RLIMIT_AS, bytes);
    assert_fails(malloc(bytes), NULL, ENOMEM);
    assert_fails(calloc(bytes, 1), NULL, ENOMEM);
    assert_fails(aligned_alloc(64, bytes), NULL, ENOMEM);
    assert_fails(memalign(bytes, 1), NULL, ENOMEM);
    assert_fails(valloc(bytes), NULL, ENOMEM);
    assert_fails(pvalloc(bytes), NULL, ENOMEM);
    assert_int_equal(posix_memalign(&object, 64, bytes), ENOMEM);

    /* Hidden from the compiler, which takes any use after realloc for a mistake. */
    char *volatile same = kept;

    assert_fails(realloc(same, bytes), NULL, ENOMEM);
    assert_fails(reallocarray(same, bytes, 1), NULL, ENOMEM);
    assert_string_equal(kept, "kept");
}

static sem_t exhausted;

static void shrink_nothing(cgm_group group, size_t bytes, void *arg)
{
    (void)group;
    (void)bytes;
    (void)arg;
}

static void *make_first_calls(void *group)
{
    cgm_group tenant = *(cgm_group *)group;

    wait_for(&exhausted);
    test_require(malloc(8000) == NULL && errno == ENOMEM);
    test_require(cgm_reclaim(tenant, 1 * MIB) == -1 && errno == EAGAIN);
    test_require(cgm_checkpoint(0) == 0);
    return NULL;
}

static void a_threads_first_calls_fail_cleanly_with_no_address_space_left(void)
{
    cgm_group tenant = test_group(cgm_home(), CGM_UNLIMITED);
    struct test_pile pile = {0};

    sem_init(&exhausted, 0, 0);
    assert_ok(cgm_add_shrinker(tenant, shrink_nothing, NULL, CGM_SHRINK_DIRECT));

    pthread_t thread = test_thread_start(make_first_calls, &tenant);

    set_limit(RLIMIT_AS, 0);
    test_pile_fill(&pile, tenant, 8000);
    sem_post(&exhausted);
    test_thread_join(thread);

    set_limit(RLIMIT_AS, 1024 * MIB);
    require_exact_budget();
}

static void alignments_up_to_a_gibibyte_keep_no_padding_mapped(void)
{
    for (size_t alignment = 128 * MIB; alignment <= 1024 * MIB; alignment *= 2) {
        size_t before_kib = status_number("VmSize:");
        /* Volatile, or _FORTIFY_SOURCE=3 would stop the write below at the size asked for. */
        char *volatile object = aligned_alloc(alignment, 5000);

        assert_non_null(object);
        assert_int_equal((uintptr_t)object % alignment, 0);
        assert_at_most(status_number("VmSize:"), before_kib + 8 * MIB / KIB);
        memset(object, 'x', malloc_usable_size(object));
        object = realloc(object, 1 * MIB);
        assert_int_equal(object[4999], 'x');
        free(object);
    }
}

/* ---- Mappings ---- */

struct mapping {
    uintptr_t start;
    uintptr_t end;
    bool is_anonymous;
    char flags[256]; /* As " rd wr nh ". */
};

static bool read_mapping(FILE *smaps, struct mapping *mapping)
{
    char line[4096];
    char *rest;

    if (fgets(line, sizeof(line), smaps) == NULL)
        return false;
    mapping->start = strtoull(line, &rest, 16);
    mapping->end = strtoull(rest + 1, NULL, 16);
    mapping->is_anonymous = strchr(line, '/') == NULL;
    while (strncmp(line, "VmFlags:", strlen("VmFlags:")) != 0)
        assert_non_null(fgets(line, sizeof(line), smaps));
    snprintf(mapping->flags, sizeof(mapping->flags), "%.255s", line + strlen("VmFlags:"));
    return true;
}

static size_t sum_over_mappings(size_t (*measure)(const struct mapping *))
{
    FILE *smaps = fopen("/proc/self/smaps", "r");
    size_t sum = 0;

    assert_non_null(smaps);
    for (struct mapping mapping; read_mapping(smaps, &mapping);)
        sum += measure(&mapping);
    fclose(smaps);
    return sum;
}

static size_t one(const struct mapping *mapping)
{
    (void)mapping;
    return 1;
}

static void holes_between_200000_blocks_add_few_mappings(void)
{
    size_t before = sum_over_mappings(one);
    /* The blocks are not touched, so this takes address space but little memory. */
    void **blocks = calloc(200000, sizeof(*blocks));

    for (size_t i = 0; i < 200000; i++)
        assert_non_null(blocks[i] = malloc(i % 1000 == 0 ? 2 * MIB : 12 * KIB));
    for (size_t i = 0; i < 200000; i += 2)
        free(blocks[i]);
    malloc_trim(0);

    assert_at_most(sum_over_mappings(one), before + 150);
}

static void ten_thousand_tenants_add_few_mappings(void)
{
    size_t before = sum_over_mappings(one);

    for (size_t i = 0; i < 10000; i++)
        assert_non_null(cgm_malloc(test_group(cgm_home(), 1 * MIB), 100));

    assert_at_most(sum_over_mappings(one), before + 50);
}

/* ---- Huge pages ---- */

#define SPARSE_COUNT 1000

static void *sparse_objects[SPARSE_COUNT];

/* With "nh", a mapping gets none even where the system's setting is "always". */
static size_t objects_kept_off_huge_pages(const struct mapping *mapping)
{
    size_t count = 0;

    for (size_t i = 0; i < SPARSE_COUNT && strstr(mapping->flags, " nh ") != NULL; i++)
        count += (uintptr_t)sparse_objects[i] - mapping->start < mapping->end - mapping->start;
    return count;
}

static void skip_without_huge_pages(void)
{
    skip_unless(access("/sys/kernel/mm/transparent_hugepage", F_OK) == 0,
                "this kernel has no transparent huge pages");
}

static void allocate_one(void *slot)
{
    *(void **)slot = memset(cgm_malloc(test_group(cgm_home(), 1 * MIB), 100), 1, 100);
}

static void a_thousand_threads_and_tenants_with_one_block_each_get_no_huge_page(void)
{
    struct test_pile dense = {0};

    skip_without_huge_pages();
    pile_up(&dense, cgm_home(), 1000, 32 * MIB);

    size_t before_bytes = test_rss_bytes();
    uint64_t counted_before_bytes = test_process_get(CGM_RESIDENT);

    for (size_t i = 0; i < SPARSE_COUNT; i++)
        run_then_sleep(allocate_one, &sparse_objects[i]);

    size_t growth_bytes = test_rss_bytes() - before_bytes;

    assert_int_equal(sum_over_mappings(objects_kept_off_huge_pages), SPARSE_COUNT);
    /* Each has a few pages of stack, one of its slab, and its records. */
    assert_at_most(growth_bytes, SPARSE_COUNT * 8 * (size_t)getpagesize());
    /* We count all but the stacks, and the code that is faulted in. */
    assert_at_most(growth_bytes, test_process_get(CGM_RESIDENT) - counted_before_bytes +
                                     SPARSE_COUNT * 3 * (size_t)getpagesize() + MIB);
}

static void trimming_returns_the_unused_rest_of_a_huge_page(void)
{
    static unsigned char is_resident[2 * MIB / (4 * KIB)];
    struct test_pile dense = {0};

    skip_without_huge_pages();
    pile_up(&dense, cgm_home(), 1000, 17 * MIB);

    char *newest = memset(cgm_malloc(cgm_home(), 1000), 1, 1000);
    char *huge_page = newest - (uintptr_t)newest % (2 * MIB);

    free(newest);
    test_pile_free(&dense);
    malloc_trim(0);

    /* ENOMEM says that it is not even mapped. */
    assert_true(mincore(huge_page, 2 * MIB, is_resident) == 0 || errno == ENOMEM);
    assert_null(memchr(is_resident, 1, sizeof(is_resident)));
}

/* The kernel would fill the hole again within minutes, and we would not know. */
static void a_huge_page_is_forbidden_while_it_has_a_hole(void)
{
    static void *objects[32 * KIB];

    skip_without_huge_pages();
    for (size_t i = 0; i < ARRAY_COUNT(objects); i++)
        objects[i] = malloc(KIB);
    sparse_objects[0] = objects[24 * KIB];
    assert_int_equal(sum_over_mappings(objects_kept_off_huge_pages), 0);

    for (size_t i = 0; i < ARRAY_COUNT(objects); i++) {
        if ((uintptr_t)objects[i] / MIB == (uintptr_t)sparse_objects[0] / MIB) {
            free(objects[i]);
            objects[i] = NULL;
        }
    }
    malloc_trim(0);
    assert_int_equal(sum_over_mappings(objects_kept_off_huge_pages), 1);

    cgm_free_bulk(ARRAY_COUNT(objects), objects);
    malloc_trim(0);
    assert_int_equal(sum_over_mappings(objects_kept_off_huge_pages), 0);
}

static size_t bytes_that_ask_for_huge_pages(const struct mapping *mapping)
{
    return strstr(mapping->flags, " hg ") != NULL ? mapping->end - mapping->start : 0;
}

static void pile_up_small_objects(void)
{
    struct test_pile dense = {0};

    pile_up(&dense, cgm_home(), 1000, 32 * MIB);
    assert_int_equal(sum_over_mappings(bytes_that_ask_for_huge_pages) != 0,
                     getenv("CGMALLOC_HUGE_PAGES") != NULL);
}

/* Asking makes a page fault wait until the kernel has found one. */
static void small_objects_ask_for_huge_pages_only_if_told_to(void)
{
    skip_without_huge_pages();
    assert_mode_passes("small", "CGMALLOC_HUGE_PAGES=1");
    pile_up_small_objects();
}

static bool every_program_gets_huge_pages(void)
{
    char setting[64] = "";
    FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/enabled", "re");

    assert_non_null(fgets(setting, sizeof(setting), file));
    assert_ok(fclose(file));
    return strstr(setting, "[always]") != NULL;
}

static void touch_a_large_block_sparsely(void)
{
    size_t before_bytes = test_rss_bytes();
    char *block = sparse_objects[0] = malloc(200 * MIB);

    for (size_t offset = 0; offset < 200 * MIB; offset += 2 * MIB)
        block[offset] = 1;
    assert_int_equal(sum_over_mappings(objects_kept_off_huge_pages),
                     getenv("CGMALLOC_HUGE_PAGES")[0] == '0');
    assert_at_most(test_rss_bytes(), before_bytes + 16 * MIB);
}

static void sparse_blocks_of_every_size_stay_sparse_beside_a_dense_heap(void)
{
    struct test_pile dense = {0};

    skip_without_huge_pages();
    pile_up(&dense, cgm_home(), 1000, 32 * MIB);
    for (size_t bytes = 32 * KIB; bytes <= 32 * MIB; bytes *= 4) {
        size_t before_bytes = test_rss_bytes();

        for (size_t i = 0; i < 100; i++)
            *(volatile char *)(sparse_objects[i] = malloc(bytes)) = 1;
        assert_at_most(test_rss_bytes(), before_bytes + 100 * 4 * (size_t)getpagesize());
    }
}

static void assert_stays_sparse(char *block, size_t bytes)
{
    size_t before_bytes = test_rss_bytes();

    for (size_t offset = 0; offset < bytes; offset += 2 * MIB)
        block[offset] = 1;
    assert_at_most(test_rss_bytes(), before_bytes + 16 * MIB);
    free(block);
}

static void a_sparse_block_stays_sparse_after_dense_ones(void)
{
    skip_without_huge_pages();
    skip_unless(!every_program_gets_huge_pages(), "the system decides");
    free(memset(malloc(64 * MIB), 1, 64 * MIB));
    assert_stays_sparse(malloc(100 * MIB), 100 * MIB);
    free(memset(malloc(64 * MIB), 1, 64 * MIB));
    assert_stays_sparse(calloc(1, 100 * MIB), 100 * MIB);
    malloc_trim(0);
    assert_stays_sparse(realloc(realloc(memset(malloc(2 * MIB), 1, 2 * MIB), 5 * MIB), 200 * MIB),
                        200 * MIB);
}

static void a_sparse_block_stays_sparse_with_huge_pages_on_or_off(void)
{
    skip_without_huge_pages();
    if (!every_program_gets_huge_pages())
        assert_mode_passes("sparse", "CGMALLOC_HUGE_PAGES=1");
    assert_mode_passes("sparse", "CGMALLOC_HUGE_PAGES=0");
}

/* ---- Core dumps ---- */

/* An upper bound: the kernel also leaves out mappings that were never written. */
static size_t dumped_bytes(const struct mapping *mapping)
{
    bool is_private_data =
        strstr(mapping->flags, " wr ") != NULL && strstr(mapping->flags, " sh ") == NULL;
    bool is_dumped =
        strstr(mapping->flags, " dd ") == NULL && (mapping->is_anonymous || is_private_data);

    return is_dumped ? mapping->end - mapping->start : 0;
}

static size_t objects_dumped(const struct mapping *mapping)
{
    return (uintptr_t)sparse_objects[0] - mapping->start < dumped_bytes(mapping);
}

/* Where a real dump would go is the machine's business, so this adds up what would be in it. */
static void measure_core(void)
{
    allocate_one(&sparse_objects[0]);
    assert_at_most(sum_over_mappings(dumped_bytes), 20 * MIB);
    assert_int_equal(sum_over_mappings(objects_dumped), 1);
}

static void a_small_programs_core_is_small_and_holds_its_objects(void)
{
    assert_mode_passes("core", "CGMALLOC_MAX=100G");
    assert_mode_passes("core", temporary_ledger_setting());
}

static int run_mode(const char *mode)
{
    if (strcmp(mode, "fill") == 0)
        fill_the_limit_with_each_size();
    else if (strcmp(mode, "sparse") == 0)
        touch_a_large_block_sparsely();
    else if (strcmp(mode, "small") == 0)
        pile_up_small_objects();
    else if (strcmp(mode, "core") == 0)
        measure_core();
    else
        return EXIT_FAILURE;
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    if (argc == 2)
        return run_mode(argv[1]);

    const struct CMUnitTest tests[] = {
        isolated_test(nearly_all_of_a_limit_set_before_the_start_is_usable),
        isolated_test(nearly_all_of_a_limit_lowered_later_is_usable),
        isolated_test(one_buffer_can_grow_to_most_of_a_limit),
        isolated_test(every_entry_point_fails_with_enomem_at_a_limit),
        isolated_test(a_threads_first_calls_fail_cleanly_with_no_address_space_left),
        isolated_test(alignments_up_to_a_gibibyte_keep_no_padding_mapped),
        isolated_test(holes_between_200000_blocks_add_few_mappings),
        isolated_test(ten_thousand_tenants_add_few_mappings),
        isolated_test(a_thousand_threads_and_tenants_with_one_block_each_get_no_huge_page),
        isolated_test(trimming_returns_the_unused_rest_of_a_huge_page),
        isolated_test(a_huge_page_is_forbidden_while_it_has_a_hole),
        isolated_test(small_objects_ask_for_huge_pages_only_if_told_to),
        isolated_test(sparse_blocks_of_every_size_stay_sparse_beside_a_dense_heap),
        isolated_test(a_sparse_block_stays_sparse_after_dense_ones),
        isolated_test(a_sparse_block_stays_sparse_with_huge_pages_on_or_off),
        isolated_test(a_small_programs_core_is_small_and_holds_its_objects),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
