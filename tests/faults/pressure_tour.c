/* A tour of shrinkers, hooks, overdrafts, kills, the soft limit and watches. */
#include "tests/faults/workload.h"
#include "tests/support/invariants.h"

#include <fcntl.h>
#include <poll.h>
#include <semaphore.h>
#include <unistd.h>

#define LIMIT_BYTES (256 * KIB)
#define BLOCK_BYTES (8 * KIB)
#define DESCRIPTORS_CHECKED 64

static cgm_group group;
static int watch = -1;
static struct test_pile cached;

static bool kernel_has_failed(void)
{
    return kernel_record->fault_count > 0;
}

static unsigned count_open_descriptors(void)
{
    unsigned count = 0;

    for (int descriptor = 0; descriptor < DESCRIPTORS_CHECKED; descriptor++)
        count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}

/* ---- Watches ---- */

/* Reads it empty. */
static bool watch_was_woken(void)
{
    char buffer[256];
    bool is_readable = poll(&(struct pollfd){.fd = watch, .events = POLLIN}, 1, 0) == 1;

    while (read(watch, buffer, sizeof(buffer)) > 0)
        continue;
    return is_readable;
}

/* A wake-up may be lost to the kernel; the count may not. */
static void raise_an_event(void)
{
    uint64_t count = test_get(group, CGM_EVENTS_OOM_KILL);

    if (!workload_succeeded(cgm_record_event(group, CGM_EVENTS_OOM_KILL) == 0))
        return;
    test_require(test_get(group, CGM_EVENTS_OOM_KILL) == count + 1);
}

static void open_a_watch(void)
{
    watch = cgm_watch(group, 0);
    if (watch < 0) {
        test_require(kernel_has_failed());
        return;
    }
    raise_an_event();
    test_require(watch_was_woken() || kernel_has_failed());
}

static void raise_an_event_and_unwatch(void)
{
    raise_an_event();
    test_require(watch < 0 || cgm_unwatch(watch) == 0);
}

/* On a private ledger the child's events are its own, even if it gets no descriptor of its own. */
static void fork_with_the_watch_open(void)
{
    workload_fork(raise_an_event_and_unwatch);
    test_require(watch < 0 || cgm_ledger_path() != NULL || !watch_was_woken());
}

/* ---- Shrinkers and hooks ---- */

static void drop_the_cache(cgm_group shrunk, size_t bytes, void *arg)
{
    (void)shrunk;
    (void)bytes;
    (void)arg;
    test_pile_free(&cached);
}

static int drop_the_cache_and_retry(cgm_group full, size_t bytes, void *arg)
{
    drop_the_cache(full, bytes, arg);
    return 1;
}

static void pass_the_limit_twice(void)
{
    for (size_t bytes = 0; bytes < 3 * LIMIT_BYTES; bytes += BLOCK_BYTES) {
        if (!workload_succeeded(test_pile_add(&cached, group, BLOCK_BYTES)))
            break;
        test_require(cached.usable_bytes <= LIMIT_BYTES);
    }
    test_require(test_live(group) == cached.usable_bytes);
}

static void make_room_through_callbacks(cgm_key limit)
{
    if (!workload_succeeded(cgm_set(group, limit, LIMIT_BYTES) == 0))
        return;
    if (workload_succeeded(cgm_add_shrinker(group, drop_the_cache, NULL, CGM_SHRINK_DIRECT) == 0)) {
        pass_the_limit_twice();
        test_require(cgm_remove_shrinker(group, drop_the_cache, NULL) == 0);
    }
    if (workload_succeeded(cgm_add_max_hook(group, drop_the_cache_and_retry, NULL, 0) == 0)) {
        pass_the_limit_twice();
        test_require(cgm_remove_max_hook(group, drop_the_cache_and_retry, NULL) == 0);
    }
    test_pile_free(&cached);
    test_set(group, limit, CGM_UNLIMITED);
}

struct slow_shrinker {
    sem_t has_begun;
    _Atomic bool has_ended;
};

/* Stays until its remover has tried to sleep. Only that thread calls the kernel meanwhile. */
static void shrink_slowly(cgm_group shrunk, size_t bytes, void *arg)
{
    struct slow_shrinker *shrinker = arg;
    unsigned futex_count = kernel_record->calls[SYS_futex];

    sem_post(&shrinker->has_begun);
    while (kernel_record->calls[SYS_futex] == futex_count)
        usleep(100);
    drop_the_cache(shrunk, bytes, NULL);
    shrinker->has_ended = true;
}

static void *reclaim_a_block(void *arg)
{
    test_require(cgm_reclaim(group, BLOCK_BYTES) == 0);
    return arg;
}

static void remove_a_running_shrinker(void)
{
    struct slow_shrinker shrinker = {0};

    sem_init(&shrinker.has_begun, 0, 0);
    if (workload_succeeded(test_pile_add(&cached, group, BLOCK_BYTES)) &&
        workload_succeeded(cgm_add_shrinker(group, shrink_slowly, &shrinker, 0) == 0)) {
        pthread_t thread = test_thread_start(reclaim_a_block, NULL);

        sem_wait(&shrinker.has_begun);
        test_require(cgm_remove_shrinker(group, shrink_slowly, &shrinker) == 0);
        test_require(shrinker.has_ended);
        test_thread_join(thread);
    }
    test_pile_free(&cached);
}

/* ---- Overdrafts and kills ---- */

static void overdraw_and_be_killed(void)
{
    cgm_group task = cgm_create(group, NULL, 0);
    struct test_pile pile = {0};

    if (!workload_succeeded(task != 0))
        return;

    cgm_scope scope = cgm_enter(task);

    if (workload_succeeded(scope != 0)) {
        test_set(task, CGM_MAX, BLOCK_BYTES);
        test_set(task, CGM_OVERDRAFT, BLOCK_BYTES);
        test_set(task, CGM_AT_MAX, CGM_AT_MAX_OVERDRAW);
        if (workload_succeeded(test_pile_add(&pile, task, 2 * BLOCK_BYTES)))
            test_require(cgm_is_over(task) == 1 && !test_pile_add(&pile, task, BLOCK_BYTES));
        test_require(cgm_kill(task) == 0 && cgm_realloc(NULL, BLOCK_BYTES) == NULL);
        cgm_leave(scope);
        test_pile_free(&pile);
    } else {
        kernel_heal();
        test_require(cgm_kill(task) == 0);
    }
}

/* ---- The soft limit ---- */

/* An excess of 1.5% earns nearly the shortest delay that is not waived. */
static void sleep_off_a_debt(void)
{
    const uint64_t high_bytes = 16 * MIB;
    const uint64_t charged_bytes = high_bytes + 256 * KIB;

    if (!workload_succeeded(cgm_set(group, CGM_HIGH, high_bytes) == 0) ||
        !workload_succeeded(cgm_charge(group, high_bytes) == 0))
        return;
    test_require(cgm_charge(group, charged_bytes - high_bytes) == 0);
    test_require(cgm_checkpoint(0) > 0);
    test_require(cgm_uncharge(group, charged_bytes) == 0);
}

void pressure_tour(void)
{
    unsigned descriptor_count = count_open_descriptors();

    group = cgm_create(cgm_home(), NULL, 0);
    if (workload_succeeded(group != 0)) {
        make_room_through_callbacks(CGM_MAX);
        make_room_through_callbacks(CGM_FOOTPRINT_MAX);
        overdraw_and_be_killed();
        remove_a_running_shrinker();
        sleep_off_a_debt();
        open_a_watch();
        fork_with_the_watch_open();
        test_require(watch < 0 || cgm_unwatch(watch) == 0);
    }

    kernel_heal();
    test_require(group == 0 || cgm_remove(group) == 0);
    test_require(test_live(cgm_home()) == 0);
    test_require(count_open_descriptors() == descriptor_count);
    test_require_invariants();
}
