/* Many processes on one ledger: what a read or a refusal costs, and that no death is missed. */
#include "accounting/ledger/txn.h"
#include "tests/accounting/ledger/jobs.h"

#define CROWD_COUNT 100
#define SHARE_BYTES MIB

static uint64_t call_count;
static uint64_t pause_count;
static uint64_t clock_ms = 1000000; /* An actor's clock moves only when a test says so. */

long __real_os_syscall(long number, long a, long b, long c, long d, long e, long f);
long __wrap_os_syscall(long number, long a, long b, long c, long d, long e, long f);
uint64_t __wrap_os_coarse_ms(void);
void __wrap_spin_for(unsigned count);

long __wrap_os_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    call_count++;
    return __real_os_syscall(number, a, b, c, d, e, f);
}

uint64_t __wrap_os_coarse_ms(void)
{
    return clock_ms;
}

void __wrap_spin_for(unsigned count)
{
    pause_count += count;
}

static struct actor *observer;
static struct actor *crowd[CROWD_COUNT];

static struct actor *with_a_share(struct actor *actor)
{
    assert_int_equal(ask(actor, job_charge, .path = "a", .value = SHARE_BYTES), 0);
    return actor;
}

/* They fill the group. Every other one is a child of fork. */
static void gather(size_t first, size_t end)
{
    if (first == 0) {
        observer = actor_join(NULL);
        make_group(observer, "a", CROWD_COUNT * SHARE_BYTES);
    }
    for (size_t i = first; i < end; i++)
        crowd[i] = with_a_share(i % 2 == 0 ? actor_join(NULL) : actor_fork(crowd[i - 1]));
}

/* Reads or is refused many times, and answers with the system calls that the last time took. */
static uint64_t job_count_calls(const struct job *job)
{
    cgm_group group = job_group(job);
    uint64_t before = 0;

    for (int i = 0; i < 1000; i++) {
        before = call_count;
        if (job->key != 0)
            test_get(group, job->key);
        else
            test_require(cgm_charge(group, CROWD_COUNT * SHARE_BYTES) != 0);
    }
    return call_count - before;
}

static uint64_t calls_for(cgm_key key)
{
    return ask(observer, job_count_calls, .path = "a", .key = key);
}

static uint64_t job_pass_time(const struct job *job)
{
    return clock_ms += job->value;
}

static void a_stream_of_refusals_in_a_crowd_probes_it_only_now_and_then(void **state)
{
    (void)state;
    gather(0, CROWD_COUNT);
    assert_int_equal(calls_for(0), 0);
    assert_int_equal(calls_for(CGM_CURRENT), 0);

    actor_kill(crowd[CROWD_COUNT - 1]);
    ask(observer, job_pass_time, .value = 4);
    with_a_share(observer);
}

static void removing_a_group_looks_for_the_dead_even_then(void **state)
{
    (void)state;
    gather(0, CROWD_COUNT);
    make_group(observer, "b", CGM_UNLIMITED);

    struct actor *resident = actor_join("b");

    calls_for(0);
    actor_kill(resident);
    assert_int_equal(ask(observer, job_remove, .path = "b"), 0);
}

static void among_few_a_stream_of_refusals_sees_a_death_at_once(void **state)
{
    (void)state;
    gather(0, 64);
    calls_for(0);
    actor_kill(crowd[63]);
    assert_int_equal(ask(observer, job_get, .path = "a", .key = CGM_EXPLICIT), 63 * SHARE_BYTES);
}

static void assert_room_of_the_dead_is_free(size_t index)
{
    assert_int_equal(ask(observer, job_charge, .path = "a", .value = 1), ENOMEM);
    actor_kill(crowd[index]);
    with_a_share(observer);
}

static void every_death_in_a_crowd_is_seen_at_once(void **state)
{
    (void)state;
    gather(0, CROWD_COUNT);
    assert_room_of_the_dead_is_free(1);
    assert_room_of_the_dead_is_free(CROWD_COUNT - 1);
    assert_room_of_the_dead_is_free(30); /* Its child lives on. */

    actor_kill(crowd[21]);
    actor_exit(crowd[41]);
    actor_fork(crowd[40]); /* A newcomer does not answer for the dead. */
    assert_int_equal(ask(observer, job_get, .path = "a", .key = CGM_EXPLICIT),
                     (CROWD_COUNT - 2) * SHARE_BYTES);
}

static uint64_t job_set_reads_reap(const struct job *job)
{
    return cgm_process_set(CGM_READS_REAP, job->value) == 0 ? 0 : (uint64_t)errno;
}

static void reads_can_leave_the_dead_alone_but_refusals_cannot(void **state)
{
    (void)state;
    gather(0, 2);
    assert_int_equal(ask(observer, job_set_reads_reap, .value = 2), EINVAL);
    assert_int_equal(ask(observer, job_set_reads_reap, .value = 0), 0);
    actor_kill(crowd[1]);
    assert_int_equal(calls_for(CGM_CURRENT), 0);
    assert_int_equal(ask(observer, job_get, .path = "a", .key = CGM_EXPLICIT), 2 * SHARE_BYTES);
    assert_int_equal(
        ask(observer, job_charge, .path = "a", .value = (CROWD_COUNT - 1) * SHARE_BYTES), 0);
}

static struct txn open_txn;

static uint64_t job_begin(const struct job *job)
{
    (void)job;
    txn_begin(&open_txn);
    txn_add(&open_txn, &ledger.header->removal_count, 0);
    return 0;
}

/* Answers with how long it backed off. */
static uint64_t job_commit(const struct job *job)
{
    uint64_t before = pause_count;

    test_require(txn_end(&open_txn, 0) == job->value);
    return pause_count - before;
}

static uint64_t race(struct actor *winner, struct actor *loser)
{
    ask(loser, job_begin);
    ask(winner, job_begin);
    assert_int_equal(ask(winner, job_commit, .value = true), 0);
    return ask(loser, job_commit, .value = false);
}

static void a_commit_that_keeps_losing_waits_longer_up_to_a_bound(void **state)
{
    (void)state;
    struct actor *first = actor_join(NULL);
    struct actor *second = actor_join(NULL);
    uint64_t pauses[20];

    for (size_t i = 0; i < ARRAY_COUNT(pauses); i++)
        pauses[i] = race(first, second);
    assert_in_range(pauses[0], 1, 16);
    assert_in_range(pauses[ARRAY_COUNT(pauses) - 1], 100 * pauses[0], 4096);
    for (size_t i = 0; i < ARRAY_COUNT(pauses); i++)
        race(second, first);
    assert_in_range(race(first, second), 1, 16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        stage_test(every_death_in_a_crowd_is_seen_at_once),
        stage_test(a_stream_of_refusals_in_a_crowd_probes_it_only_now_and_then),
        stage_test(removing_a_group_looks_for_the_dead_even_then),
        stage_test(among_few_a_stream_of_refusals_sees_a_death_at_once),
        stage_test(reads_can_leave_the_dead_alone_but_refusals_cannot),
        stage_test(a_commit_that_keeps_losing_waits_longer_up_to_a_bound),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
