/* Sparse slabs give their empty pages back, and can be filled again. */
#include "alloc/slab/size_class.h"
#include "base/syscall.h"
#include "tests/support/invariants.h"

#define BLOCK_BYTES (64 * KIB)
#define FILL_BYTES (4 * MIB)

struct crop {
    size_t size_bytes;
    size_t count;
    unsigned char *objects[FILL_BYTES / 16];
};

static struct crop crop;

static void fill_gaps(void)
{
    for (size_t i = 0; i < crop.count; i++) {
        if (crop.objects[i] != NULL)
            continue;
        crop.objects[i] = malloc(crop.size_bytes);
        test_require(crop.objects[i] != NULL);
        memset(crop.objects[i], (int)(i % 255 + 1), crop.size_bytes);
    }
}

static void *sow(void *size_bytes)
{
    crop.size_bytes = *(size_t *)size_bytes;
    crop.count = FILL_BYTES / crop.size_bytes;
    fill_gaps();
    return NULL;
}

static void drop(size_t i)
{
    unsigned char *object = crop.objects[i];

    if (object == NULL)
        return;
    test_require(object[0] == i % 255 + 1 && memcmp(object, object + 1, crop.size_bytes - 1) == 0);
    free(object);
    crop.objects[i] = NULL;
}

static void drop_all(void)
{
    for (size_t i = 0; i < crop.count; i++)
        drop(i);
}

/* Keeps one object in the middle of each slab. */
static void *thin_out(void *arg)
{
    for (size_t i = 0; i < crop.count; i++) {
        if ((uintptr_t)crop.objects[i] % BLOCK_BYTES / crop.size_bytes != 3)
            drop(i);
    }
    return arg;
}

static uint64_t resident_after_trim(void)
{
    malloc_trim(0);
    test_require_invariants();
    return test_process_get(CGM_RESIDENT);
}

/* Each slab keeps the page of its survivor, and perhaps one for the head of its free list. */
static void assert_thin(uint64_t before_bytes, size_t rss_before_bytes, size_t pages_per_slab)
{
    size_t most_bytes = FILL_BYTES / BLOCK_BYTES * pages_per_slab * os_page_bytes() + 256 * KIB;

    assert_in_range(sub_or_zero(resident_after_trim(), before_bytes), 0, most_bytes);
    if (test_rss_is_ours())
        assert_in_range(sub_or_zero(test_rss_bytes(), rss_before_bytes), 0, most_bytes);
}

static void a_trim_leaves_only_the_pages_that_hold_objects(void **state)
{
    (void)state;
    sow(&(size_t){256});
    drop_all();

    uint64_t before_bytes = resident_after_trim();
    size_t rss_before_bytes = test_rss_bytes();

    sow(&(size_t){256});
    thin_out(NULL);
    assert_thin(before_bytes, rss_before_bytes, 1);
    drop_all();
}

static void *trim(void *arg)
{
    malloc_trim(0);
    return arg;
}

static pthread_barrier_t turn;

static void *sow_and_sleep(void *thins)
{
    sow(&(size_t){256});
    if (thins != NULL)
        thin_out(NULL);
    pthread_barrier_wait(&turn);
    pthread_barrier_wait(&turn);
    fill_gaps();
    return NULL;
}

static void a_sleeping_threads_slabs_are_purged_whoever_freed_into_them(void **state)
{
    pthread_barrier_init(&turn, NULL, 2);
    test_thread_join(test_thread_start(trim, NULL));
    for (int is_remote = 0; is_remote < 2; is_remote++) {
        uint64_t before_bytes = resident_after_trim();
        size_t rss_before_bytes = test_rss_bytes();
        pthread_t sower = test_thread_start(sow_and_sleep, is_remote ? NULL : state);

        pthread_barrier_wait(&turn);
        if (is_remote)
            thin_out(NULL);
        assert_thin(before_bytes, rss_before_bytes, 2);
        pthread_barrier_wait(&turn);
        test_thread_join(sower);
        drop_all();
    }
}

/* Objects straddle pages in most classes, so runs of every length are freed. */
static void purged_slabs_of_every_class_fill_up_again_and_spare_their_survivors(void **state)
{
    (void)state;
    uint64_t random = test_seed();

    for (unsigned size_class = 0; size_class < SIZE_CLASS_COUNT; size_class++) {
        size_t size_bytes = size_class_bytes[size_class];

        crop.size_bytes = size_bytes;
        crop.count = 4 * BLOCK_BYTES / size_bytes;
        malloc_trim(0);
        fill_gaps();

        uint64_t slab_bytes = test_process_get(CGM_SLAB_BYTES);

        for (int round = 0; round < 8; round++) {
            size_t start = test_random_below(&random, crop.count);
            size_t end = start + 1 + test_random_below(&random, 24 * KIB / size_bytes);

            for (size_t i = start; i < min_u64(end, crop.count); i++)
                drop(i);
            resident_after_trim();
            if (round % 3 == 2)
                fill_gaps();
        }
        fill_gaps();
        /* A slab with only a few free objects is not listed, so one more may have been taken. */
        assert_in_range(test_process_get(CGM_SLAB_BYTES), 0, slab_bytes + BLOCK_BYTES);
        drop_all();
    }
}

static void the_ceiling_purges_sparse_slabs_before_it_refuses(void **state)
{
    (void)state;
    if (os_page_bytes() > 16 * KIB)
        skip();
    sow(&(size_t){256});
    assert_ok(cgm_process_set(CGM_RESIDENT_MAX, resident_after_trim() + 256 * KIB));
    thin_out(NULL);

    void *object = malloc(FILL_BYTES / 2);

    assert_ok(cgm_process_set(CGM_RESIDENT_MAX, CGM_UNLIMITED));
    assert_non_null(object);
    free(object);
    drop_all();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_trim_leaves_only_the_pages_that_hold_objects),
        cmocka_unit_test(a_sleeping_threads_slabs_are_purged_whoever_freed_into_them),
        cmocka_unit_test(purged_slabs_of_every_class_fill_up_again_and_spare_their_survivors),
        cmocka_unit_test(the_ceiling_purges_sparse_slabs_before_it_refuses),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
