/*
 * Free memory goes back, whoever holds it, with default settings.
 *
 * Each test has a process of its own, so that it starts with a small heap and may leave threads
 * asleep. Where RSS is not ours alone, most tests do less work and only look for faults.
 */
#include "tests/api/checks.h"

#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define SMALL_SIZES 16, 8 * KIB
#define LARGE_SIZES 8 * KIB, 1 * MIB

/* Each sleeper or tenant uses this once. That is enough for a tenant to get slabs of its own. */
#define WORK_BYTES (4 * MIB)
#define IDLER_COUNT 48
#define IDLERS_RSS_MAX_BYTES (40 * MIB)

#define require_at_most(bytes, max_bytes) check_at_most(#bytes, bytes, max_bytes, __LINE__)
#define require_rss_at_most(max_bytes)                                                             \
    (test_rss_is_ours() ? require_at_most(test_rss_bytes(), max_bytes) : (void)0)

static void check_at_most(const char *what, uint64_t bytes, uint64_t max_bytes, int line)
{
    if (bytes <= max_bytes)
        return;
    fprintf(stderr, "%s is %ju KiB, above %ju\n", what, (uintmax_t)(bytes / KIB),
            (uintmax_t)(max_bytes / KIB));
    test_abort(__FILE__, line, what);
}

static size_t scaled(size_t amount)
{
    return test_rss_is_ours() ? amount : amount / 8;
}

/* ---- Batches of objects. Their tables are mapped, so that they leave nothing behind. ---- */

struct batch {
    void **objects;
    size_t capacity;
    size_t count;
    uint64_t random;
};

static struct batch batch_open(size_t capacity)
{
    static _Atomic uint64_t opened_count;
    void *table = mmap(NULL, capacity * sizeof(void *), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    test_require(table != MAP_FAILED);
    return (struct batch){table, capacity, 0, test_seed() + opened_count++};
}

static void batch_add(struct batch *batch, size_t bytes)
{
    char *object = opaque_pointer(malloc(bytes));

    test_require(object != NULL && batch->count < batch->capacity);
    for (size_t offset = 0; offset < bytes; offset += 4 * KIB)
        object[offset] = 1;
    object[bytes - 1] = 1;
    batch->objects[batch->count++] = object;
}

/* Each doubling between the two sizes is as likely as the next. */
static struct batch batch_fill(size_t total_bytes, size_t least_bytes, size_t most_bytes)
{
    struct batch batch = batch_open(total_bytes / least_bytes + 1);
    uint64_t doublings = (uint64_t)__builtin_ctzl(most_bytes / least_bytes);

    for (size_t held_bytes = 0; held_bytes < total_bytes;) {
        size_t bytes = least_bytes << test_random_below(&batch.random, doublings);

        bytes += test_random_below(&batch.random, bytes);
        batch_add(&batch, bytes);
        held_bytes += bytes;
    }
    return batch;
}

/* In random order, so that the last few objects to be freed lie on as many slabs as they can. */
static void batch_free(struct batch batch)
{
    while (batch.count > 0) {
        size_t pick = test_random_below(&batch.random, batch.count--);

        free(batch.objects[pick]);
        batch.objects[pick] = batch.objects[batch.count];
    }
    test_require(munmap(batch.objects, batch.capacity * sizeof(void *)) == 0);
}

static struct batch batch_fill_in(cgm_group tenant, size_t total_bytes)
{
    cgm_scope scope = cgm_enter(tenant);
    struct batch batch = batch_fill(total_bytes, SMALL_SIZES);

    cgm_leave(scope);
    return batch;
}

static void batch_free_in(cgm_group tenant, struct batch batch)
{
    cgm_scope scope = cgm_enter(tenant);

    batch_free(batch);
    cgm_leave(scope);
}

/* ---- Sleeping threads ---- */

struct sleepers {
    cgm_group group;
    pthread_barrier_t filled;
    sem_t asleep;
};

static void *work_then_sleep(void *arg)
{
    struct sleepers *sleepers = arg;

    test_require(cgm_switch(sleepers->group) == 0);

    struct batch batch = batch_fill(WORK_BYTES, SMALL_SIZES);

    pthread_barrier_wait(&sleepers->filled);
    batch_free(batch);
    test_require(sem_post(&sleepers->asleep) == 0);
    for (;;)
        pause();
    return NULL;
}

/* The threads all fill, then all free, and then sleep inside `group`. */
static void add_sleepers_at_once(size_t count, cgm_group group)
{
    static struct sleepers sleepers;

    sleepers.group = group;
    test_require(pthread_barrier_init(&sleepers.filled, NULL, (unsigned)count) == 0);
    test_require(sem_init(&sleepers.asleep, 0, 0) == 0);
    for (size_t i = 0; i < count; i++)
        test_thread_start(work_then_sleep, &sleepers);
    for (size_t i = 0; i < count; i++)
        test_require(sem_wait(&sleepers.asleep) == 0);
    test_require(pthread_barrier_destroy(&sleepers.filled) == 0);
    test_require(sem_destroy(&sleepers.asleep) == 0);
}

static void add_sleepers_in_turn(size_t count, cgm_group group)
{
    for (size_t i = 0; i < count; i++)
        add_sleepers_at_once(1, group);
}

static void threads_that_work_in_turn_and_sleep_keep_little(void)
{
    add_sleepers_in_turn(scaled(IDLER_COUNT), cgm_home());
    require_rss_at_most(IDLERS_RSS_MAX_BYTES);
}

/* What the last ones had at hand may stay until somebody works again. */
static void threads_that_work_at_once_and_sleep_keep_little(void)
{
    add_sleepers_at_once(scaled(IDLER_COUNT), cgm_home());
    require_rss_at_most(IDLER_COUNT * WORK_BYTES / 2);
    /* Each heap needs two looks with a pause between them, and a round pays for about one. */
    for (size_t round = 0; round < 4; round++) {
        usleep(20000);
        batch_free(batch_fill(WORK_BYTES, SMALL_SIZES));
    }
    require_rss_at_most(IDLERS_RSS_MAX_BYTES);
}

/* It never has enough at once to be freeing in bulk. */
static void *touch_each_size_then_sleep(void *asleep)
{
    for (size_t bytes = 16; bytes < 8 * KIB; bytes += bytes / 4) {
        struct batch batch = batch_open(60000 / bytes);

        while (batch.count < batch.capacity)
            batch_add(&batch, bytes);
        batch_free(batch);
    }
    test_require(sem_post(asleep) == 0);
    for (;;)
        pause();
    return NULL;
}

static void free_pages_do_not_pile_up_as_they_pass_from_sleeper_to_sleeper(void)
{
    static sem_t asleep;

    test_require(sem_init(&asleep, 0, 0) == 0);
    for (size_t i = 0; i < scaled(256); i++) {
        test_thread_start(touch_each_size_then_sleep, &asleep);
        test_require(sem_wait(&asleep) == 0);
        usleep(1000);
        require_rss_at_most(24 * MIB);
    }
}

static void a_growing_heap_takes_the_sleepers_pages_first(void)
{
    add_sleepers_at_once(scaled(IDLER_COUNT), cgm_home());

    struct batch batch = batch_fill(scaled(96 * MIB), SMALL_SIZES);

    /* An eighth more for rounding up to the size classes. */
    require_rss_at_most(108 * MIB + 16 * MIB);
    batch_free(batch);
}

static void malloc_trim_reaches_sleepers(void)
{
    add_sleepers_at_once(scaled(IDLER_COUNT) / 2, cgm_home());
    add_sleepers_at_once(scaled(IDLER_COUNT) / 2, new_tenant(CGM_UNLIMITED));
    malloc_trim(0);
    require_at_most(test_process_get(CGM_SLAB_BYTES), 2 * MIB); /* The C library has objects. */
    require_rss_at_most(12 * MIB);
}

/* Returns how much of `room_bytes` the group could not have. */
static uint64_t fill_until_refused(cgm_group group, uint64_t room_bytes, cgm_refusal reason)
{
    struct test_pile pile = {0};

    test_pile_fill(&pile, group, 256 * KIB);
    test_require(cgm_last_refusal(NULL) == reason);

    uint64_t missing_bytes = pile.usable_bytes < room_bytes ? room_bytes - pile.usable_bytes : 0;

    test_pile_free(&pile);
    return missing_bytes;
}

static void a_footprint_max_reaches_threads_that_sleep_inside_the_group(void)
{
    const uint64_t max_bytes = 32 * MIB;
    cgm_group tenant = new_tenant(CGM_UNLIMITED);

    test_set(tenant, CGM_FOOTPRINT_MAX, max_bytes);
    add_sleepers_at_once(4, tenant);

    uint64_t missing_bytes = fill_until_refused(tenant, max_bytes, CGM_REFUSED_BY_FOOTPRINT);

    require_at_most(missing_bytes, 512 * KIB);
}

static void the_ceiling_reaches_threads_that_slept_before_it_was_set(void)
{
    const uint64_t room_bytes = 32 * MIB;
    cgm_group tenant = new_tenant(CGM_UNLIMITED);

    malloc_trim(0);

    uint64_t ceiling_bytes = test_process_get(CGM_RESIDENT) + room_bytes;

    add_sleepers_at_once(4, cgm_home());
    add_sleepers_at_once(4, tenant);
    test_require(cgm_process_set(CGM_RESIDENT_MAX, ceiling_bytes) == 0);

    uint64_t missing_bytes = fill_until_refused(tenant, room_bytes, CGM_REFUSED_BY_RESIDENT);

    require_at_most(missing_bytes, 3 * MIB); /* Our records of the threads and pages count too. */
}

/* ---- Tenants ---- */

static void tenants_that_work_in_turn_and_idle_keep_little(void)
{
    for (size_t i = 0; i < scaled(IDLER_COUNT); i++) {
        cgm_group tenant = new_tenant(64 * MIB);

        batch_free_in(tenant, batch_fill_in(tenant, WORK_BYTES));
    }
    require_rss_at_most(IDLERS_RSS_MAX_BYTES);
}

static void tenants_that_all_fill_and_then_all_empty_keep_little(void)
{
    const size_t count = scaled(IDLER_COUNT);
    cgm_group tenants[IDLER_COUNT];
    struct batch batches[IDLER_COUNT];

    for (size_t i = 0; i < count; i++) {
        tenants[i] = new_tenant(64 * MIB);
        batches[i] = batch_fill_in(tenants[i], WORK_BYTES);
    }
    for (size_t i = 0; i < count; i++)
        batch_free_in(tenants[i], batches[i]);
    require_rss_at_most(IDLERS_RSS_MAX_BYTES);
}

static void removed_tenants_keep_little_more_than_the_pages_of_their_objects(void)
{
    for (size_t i = 0; i < scaled(200); i++) {
        cgm_group tenant = new_tenant(64 * MIB);
        cgm_scope scope = cgm_enter(tenant);
        struct batch batch = batch_fill(WORK_BYTES, 64, 512);

        for (int survivor = 0; survivor < 10; survivor++)
            batch.objects[test_random_below(&batch.random, batch.count)] = NULL;
        batch_free(batch);
        cgm_leave(scope);
        test_require(cgm_remove(tenant) == 0);
    }
    require_rss_at_most(IDLERS_RSS_MAX_BYTES);
}

/* Most slabs keep an object of a tenant that stays, so only their empty pages can go. */
static void evicting_small_tenants_gives_back_their_part_of_shared_slabs(void)
{
    enum {
        TENANT_COUNT = 1000
    };
    static cgm_group tenants[TENANT_COUNT];
    static struct batch batches[TENANT_COUNT];
    const size_t count = scaled(TENANT_COUNT);

    for (size_t i = 0; i < count; i++) {
        tenants[i] = new_tenant(64 * MIB);
        batches[i] = batch_fill_in(tenants[i], 128 * KIB);
    }
    for (size_t i = 0; i < count; i++) {
        if (i % 10 == 0)
            continue;
        batch_free(batches[i]);
        test_require(cgm_remove(tenants[i]) == 0);
    }
    require_rss_at_most(3 * test_live(cgm_home()) + 16 * MIB);
}

/* ---- One large heap ---- */

static void small_objects_that_were_used_once_leave_little(void)
{
    batch_free(batch_fill(scaled(500 * MIB), SMALL_SIZES));
    require_rss_at_most(12 * MIB);
}

static void survivors_that_lie_together_keep_only_their_pages(void)
{
    struct batch batch = batch_open(scaled(128 * MIB) / 64);

    while (batch.count < batch.capacity)
        batch_add(&batch, 64);
    for (size_t i = 0; i < batch.count; i++) {
        if (i % 1024 >= 50)
            free(batch.objects[i]);
    }
    test_require(munmap(batch.objects, batch.capacity * sizeof(void *)) == 0);
    require_rss_at_most(80 * MIB);
}

static void large_objects_that_were_used_once_leave_little(void)
{
    batch_free(batch_fill(scaled(500 * MIB), LARGE_SIZES));
    require_rss_at_most(12 * MIB);
}

/* A step's time grows with the pages that it returns, so this stands for a bound on that time. */
static void require_a_bounded_step(void)
{
    static uint64_t last_bytes;
    uint64_t resident_bytes = test_process_get(CGM_RESIDENT);
    uint64_t returned_bytes = last_bytes > resident_bytes ? last_bytes - resident_bytes : 0;

    require_at_most(returned_bytes, 36 * MIB);
    last_bytes = resident_bytes;
}

static void no_small_call_gives_back_much_at_once(void)
{
    const size_t first_count = scaled(256 * MIB) / 256;
    struct batch batch = batch_open(first_count + scaled(128 * MIB) / 4000);

    while (batch.count < first_count)
        batch_add(&batch, 256);
    for (size_t i = 0; i < first_count; i++) {
        if (test_random_below(&batch.random, 50) == 0)
            continue;
        free(batch.objects[i]);
        batch.objects[i] = NULL;
        require_a_bounded_step();
    }
    while (batch.count < batch.capacity) {
        batch_add(&batch, 4000);
        require_a_bounded_step();
    }
    for (size_t i = 0; i < batch.count; i++) {
        free(batch.objects[i]);
        require_a_bounded_step();
    }
}

/* ---- Address space ---- */

static void address_space_goes_back_after_a_large_heap(void)
{
    uint64_t before_bytes = test_process_get(CGM_MAPPED);
    cgm_group tenant = new_tenant(CGM_UNLIMITED);
    struct test_pile pile = {0};

    /* Hardly touched, so a large heap is cheap. */
    for (size_t i = 0; pile.usable_bytes < 1024 * MIB; i++)
        test_require(test_pile_add(&pile, tenant, 4 * KIB << i % 10));
    test_pile_free(&pile);
    require_at_most(test_process_get(CGM_MAPPED), before_bytes + 256 * MIB);
}

/* The blocks that stay could pin the space between buffers. */
static void growing_buffers_reuse_address_space(void)
{
    static struct buffer {
        void *memory;
        size_t bytes;
        size_t final_bytes;
    } buffers[300];
    uint64_t random = test_seed();

    for (size_t step = 0; step < scaled(400000); step++) {
        struct buffer *buffer = &buffers[test_random_below(&random, ARRAY_COUNT(buffers))];

        if (buffer->bytes >= buffer->final_bytes) {
            free(buffer->memory);
            *buffer = (struct buffer){NULL, 0, (size_t)1000 << test_random_below(&random, 13)};
            test_require(test_random_below(&random, 4) != 0 || malloc(9000) != NULL);
        }
        buffer->bytes += buffer->bytes / 8 + 100;
        buffer->memory = realloc(buffer->memory, buffer->bytes);
        test_require(buffer->memory != NULL);
    }
    require_at_most(test_process_get(CGM_MAPPED), 500 * MIB); /* About 80 MiB are live. */
}

/* ---- Double frees. The first free may be the one that fills a list or empties a slab. ---- */

#define STATUS_NOTICED 42
#define OBJECT_COUNT 200 /* For 1 KiB, three slabs. For any size, more than a thread's list. */

static void exit_as_noticed(int signal_number)
{
    (void)signal_number;
    _exit(STATUS_NOTICED);
}

/* Allocates from `cache`, or with malloc if that is 0. */
static void free_in_order_and_the_last_twice(cgm_cache cache, size_t bytes, size_t last)
{
    void *objects[OBJECT_COUNT];

    for (size_t i = 0; i < OBJECT_COUNT; i++) {
        objects[i] = cache != 0 ? cgm_cache_alloc(cache) : malloc(bytes);
        test_require(objects[i] != NULL);
    }
    for (size_t i = 0; i <= last; i++)
        free(opaque_pointer(objects[i]));

    /* Only now, so that an earlier abort does not pass for the right one. */
    signal(SIGABRT, exit_as_noticed);
    close(STDERR_FILENO);
    free(objects[last]);
}

static void require_double_frees_to_abort(bool is_cache, cgm_construct_fn *construct)
{
    static const size_t sizes[] = {64, 1 * KIB, 8 * KIB};
    const size_t stride = test_rss_is_ours() ? 1 : 13; /* Elsewhere a fork is slow. */

    for (size_t i = 0; i < ARRAY_COUNT(sizes); i++) {
        cgm_cache cache = is_cache ? cgm_cache_create("twice", sizes[i], 0, construct, NULL, 0) : 0;

        test_require(is_cache == (cache != 0));
        for (size_t last = 0; last < OBJECT_COUNT; last += stride) {
            int status = 0;
            pid_t pid = fork();

            if (pid == 0) {
                free_in_order_and_the_last_twice(cache, sizes[i], last);
                _exit(0);
            }
            test_require(pid > 0 && waitpid(pid, &status, 0) == pid);

            bool was_noticed = WIFEXITED(status) && WEXITSTATUS(status) == STATUS_NOTICED;

            if (!was_noticed)
                fprintf(stderr, "Object %zu of %zu bytes: status %#x\n", last, sizes[i], status);
            test_require(was_noticed);
        }
        test_require(!is_cache || cgm_cache_destroy(cache) == 0);
    }
}

static void construct(void *object, void *arg)
{
    (void)arg;
    memset(object, 0x5a, 64);
}

static void a_double_free_in_a_row_always_aborts(void)
{
    require_double_frees_to_abort(false, NULL);
}

static void a_double_free_in_a_row_always_aborts_in_a_cache(void)
{
    require_double_frees_to_abort(true, NULL);
}

static void a_double_free_in_a_row_always_aborts_in_a_cache_with_a_constructor(void)
{
    require_double_frees_to_abort(true, construct);
}

/* ---- A process for each test ---- */

struct body {
    void (*run)(void);
};

static void run_body(void *body)
{
    ((struct body *)body)->run();
}

static void run_in_a_child(void **body)
{
    assert_passes_in_a_child(run_body, *body);
}

#define IN_A_CHILD(test)                                                                           \
    {                                                                                              \
        .name = #test, .test_func = run_in_a_child, .initial_state = &(struct body){test},         \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_A_CHILD(threads_that_work_in_turn_and_sleep_keep_little),
        IN_A_CHILD(threads_that_work_at_once_and_sleep_keep_little),
        IN_A_CHILD(free_pages_do_not_pile_up_as_they_pass_from_sleeper_to_sleeper),
        IN_A_CHILD(a_growing_heap_takes_the_sleepers_pages_first),
        IN_A_CHILD(malloc_trim_reaches_sleepers),
        IN_A_CHILD(a_footprint_max_reaches_threads_that_sleep_inside_the_group),
        IN_A_CHILD(the_ceiling_reaches_threads_that_slept_before_it_was_set),
        IN_A_CHILD(tenants_that_work_in_turn_and_idle_keep_little),
        IN_A_CHILD(tenants_that_all_fill_and_then_all_empty_keep_little),
        IN_A_CHILD(removed_tenants_keep_little_more_than_the_pages_of_their_objects),
        IN_A_CHILD(evicting_small_tenants_gives_back_their_part_of_shared_slabs),
        IN_A_CHILD(small_objects_that_were_used_once_leave_little),
        IN_A_CHILD(survivors_that_lie_together_keep_only_their_pages),
        IN_A_CHILD(large_objects_that_were_used_once_leave_little),
        IN_A_CHILD(no_small_call_gives_back_much_at_once),
        IN_A_CHILD(address_space_goes_back_after_a_large_heap),
        IN_A_CHILD(growing_buffers_reuse_address_space),
        IN_A_CHILD(a_double_free_in_a_row_always_aborts),
        IN_A_CHILD(a_double_free_in_a_row_always_aborts_in_a_cache),
        IN_A_CHILD(a_double_free_in_a_row_always_aborts_in_a_cache_with_a_constructor),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
