/* Processes that are killed or stopped at random while they do everything that a ledger allows. */
#include "tests/accounting/ledger/jobs.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define WORKERS 3
#define KILLS 1000
#define STOPS 60
#define MAX_BYTES (16 * MIB)

/* Counts the workers' steps, so that a signal can wait until there is something to interrupt. */
static _Atomic uint64_t *step_count;

static cgm_group some_group(uint64_t *random)
{
    static const char *const names[] = {"x", "y", "z"};
    cgm_group group = cgm_find(cgm_root(), "shared");

    for (uint64_t depth = test_random_below(random, 4); depth > 0; depth--) {
        const char *name = names[test_random_below(random, ARRAY_COUNT(names))];
        cgm_group child = cgm_create(group, name, 0);

        child = child != 0 ? child : cgm_find(group, name);
        group = child != 0 ? child : group;
    }
    return group;
}

static void allocate(cgm_group group, uint64_t *random)
{
    static void *objects[64];

    for (int i = 0; i < 8; i++) {
        void **object = &objects[test_random_below(random, ARRAY_COUNT(objects))];

        free(*object);
        *object = cgm_malloc(group, (size_t)16 << test_random_below(random, 16));
        if (*object != NULL && i == 0)
            cgm_transfer(*object, cgm_home());
    }
}

/* The child may outlive us, and so become an heir. */
static void fork_briefly(cgm_group group, uint64_t *random)
{
    pid_t pid = fork();

    test_require(pid >= 0);
    if (pid == 0) {
        allocate(group, random);
        if (test_random_below(random, 2) == 0)
            raise(SIGKILL);
        _exit(0);
    }

    int status = 0;

    test_require(waitpid(pid, &status, 0) == pid);
    test_require(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
}

/* Any call may fail, because others remove groups and fill the budget. */
static void take_step(uint64_t *random)
{
    cgm_group group = some_group(random);
    uint64_t choice = test_random_below(random, 200);

    if (choice == 0)
        fork_briefly(group, random);
    else if (choice < 4)
        job_check(NULL);
    else if (choice < 40)
        cgm_remove(group);
    else if (choice < 60 && cgm_charge(group, 3000) == 0)
        cgm_uncharge(group, 2000);
    else if (choice < 70)
        cgm_set(group, CGM_UNMANAGED, choice);
    else
        allocate(group, random);
}

static uint64_t job_work(const struct job *job)
{
    for (uint64_t random = job->value;; ++*step_count)
        take_step(&random);
    return 0;
}

static struct actor *start_worker(uint64_t *random)
{
    setenv("CGMALLOC_GROUP", "shared/homes", 1);
    setenv("CGMALLOC_MAX", test_random_below(random, 2) == 0 ? "8M" : "", 1);

    struct actor *worker = actor_start();

    unsetenv("CGMALLOC_GROUP");
    unsetenv("CGMALLOC_MAX");
    tell(worker, job_work, .value = test_random(random));
    return worker;
}

static void let_them_work(uint64_t *random)
{
    uint64_t goal = *step_count + test_random_below(random, 40);

    for (int naps = 0; *step_count < goal; naps++) {
        if (naps == 300000)
            fail_msg("the workers hang: %s", stage_errors());
        usleep(100);
    }
}

static struct actor *start_observer(void)
{
    step_count = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    struct actor *observer = actor_join(NULL);

    make_group(observer, "shared", MAX_BYTES);
    make_group(observer, "shared/homes", CGM_UNLIMITED);
    return observer;
}

static uint64_t job_count_descendants(const struct job *job)
{
    cgm_group group = job->value != 0 ? job->value : job_group(job);
    uint64_t count = 0;

    for (cgm_group child = 0; (child = cgm_next_child(group, child)) != 0;)
        count += 1 + job_count_descendants(&(struct job){.value = child});
    return count;
}

static void kill_all_and_check(struct actor *observer, struct actor **workers)
{
    for (size_t i = 0; i < WORKERS; i++)
        actor_kill(workers[i]);
    ask(observer, job_check);
    actor_exit(observer);
    while (wait(NULL) > 0)
        continue;

    observer = actor_join(NULL);
    assert_nothing_left(observer);
    assert_int_equal(ask(observer, job_count_descendants, .path = "shared"), 1);
    assert_string_equal(stage_errors(), "");
    munmap((void *)step_count, 4096);
}

static void a_thousand_kills_leave_nothing_charged_and_nobody_hanging(void **state)
{
    struct actor *observer = start_observer();
    struct actor *workers[WORKERS];
    uint64_t random = test_seed();

    (void)state;
    for (size_t i = 0; i < WORKERS; i++)
        workers[i] = start_worker(&random);
    for (int kills = 0; kills < KILLS; kills++) {
        struct actor **victim = &workers[test_random_below(&random, WORKERS)];

        let_them_work(&random);
        actor_kill(*victim);
        *victim = start_worker(&random);
    }
    assert_true(ask(observer, job_get, .path = "shared", .key = CGM_PEAK) > MIB);
    kill_all_and_check(observer, workers);
}

static void stopped_processes_block_no_malloc_create_or_start_up(void **state)
{
    struct actor *observer = start_observer();
    struct actor *workers[WORKERS];
    uint64_t random = test_seed();

    (void)state;
    for (size_t i = 0; i < WORKERS; i++)
        workers[i] = start_worker(&random);
    for (int stops = 0; stops < STOPS; stops++) {
        let_them_work(&random);
        for (size_t i = 0; i < WORKERS; i++) {
            assert_ok(kill(workers[i]->pid, SIGSTOP));
            assert_int_equal(waitpid(workers[i]->pid, NULL, WUNTRACED), workers[i]->pid);
        }

        struct actor *newcomer = actor_join(NULL);

        assert_int_equal(ask(newcomer, job_create, .path = "new"), 0);
        assert_true(ask(newcomer, job_hold, .path = "new", .value = MIB));
        assert_false(ask(newcomer, job_hold, .path = "shared", .value = MAX_BYTES + 1));
        ask(newcomer, job_check);
        actor_exit(newcomer);
        for (size_t i = 0; i < WORKERS; i++)
            assert_ok(kill(workers[i]->pid, SIGCONT));
    }
    kill_all_and_check(observer, workers);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        stage_test(a_thousand_kills_leave_nothing_charged_and_nobody_hanging),
        stage_test(stopped_processes_block_no_malloc_create_or_start_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
