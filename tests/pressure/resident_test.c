/* The ceiling on resident memory, against a pattern that pins pages with few live bytes. */
#include "tests/support/test.h"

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

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_ceiling_set_by_a_call_bounds_a_fragmented_heap),
        cmocka_unit_test(so_does_one_from_the_environment),
    };

    return argc > 1 ? fragment_until_refused(argv[1]) : cmocka_run_group_tests(tests, NULL, NULL);
}
