/* Forking while other threads are inside the allocator. */
#include "tests/field/field.h"

#include <sys/wait.h>
#include <unistd.h>

static struct churn churn;

static void fork_and_wait(size_t fork_count, void (*in_child)(void))
{
    for (size_t i = 0; i < fork_count; i++) {
        int status = -1;
        pid_t pid = fork();

        test_require(pid >= 0);
        if (pid == 0) {
            in_child();
            _exit(0);
        }
        test_require(waitpid(pid, &status, 0) == pid);
        test_require(status == 0);
    }
}

static void *churn_briefly(void *unused)
{
    churn_steps(&churn, 50);
    return unused;
}

static void use_everything(void)
{
    churn_free_all(&churn);
    malloc_trim(0);
    test_thread_join(test_thread_start(churn_briefly, NULL));

    /* A refusal here takes back the stocks of the threads that the fork left behind. */
    test_set(churn.parent, CGM_MAX, test_live(churn.parent) + 16 * KIB);
    test_require(cgm_malloc(churn.parent, 16 * KIB) != NULL);
    test_require(cgm_malloc(churn.parent, 16) == NULL);
    require_exact_budget();
}

static void a_child_forked_amid_churn_frees_trims_starts_a_thread_and_keeps_budgets(void)
{
    churn_start(&churn, 3);
    fork_and_wait(FORK_COUNT, use_everything);
    churn_finish(&churn);
}

static size_t handler_call_count;

static void allocate_in_handler(void)
{
    churn_steps(&churn, 20);
    handler_call_count++;
}

static void the_hosts_fork_handlers_may_allocate(void)
{
    churn_start(&churn, 2);
    assert_ok(pthread_atfork(allocate_in_handler, allocate_in_handler, allocate_in_handler));

    fork_and_wait(FORK_COUNT / 4, require_exact_budget);

    assert_int_equal(handler_call_count, FORK_COUNT / 4 * 2);
    churn_finish(&churn);
}

static void fork_again(void)
{
    fork_and_wait(1, use_everything);
}

static void *fork_twice_over(void *unused)
{
    fork_and_wait(FORK_COUNT / 10, fork_again);
    return unused;
}

static void two_threads_may_fork_at_once_and_their_children_again(void)
{
    skip_unless(!CGM_TEST_SANITIZED, "a sanitizer's own locks do not survive a thread's start");
    churn_start(&churn, 2);

    pthread_t other = test_thread_start(fork_twice_over, NULL);

    fork_twice_over(NULL);
    test_thread_join(other);
    churn_finish(&churn);
}

/* As getline does. */
static void *allocate_with_stream_locked(void *stream)
{
    while (!churn.stops) {
        flockfile(stream);
        churn_steps(&churn, 100);
        funlockfile(stream);
        usleep(100);
    }
    return NULL;
}

static void *flush_all_streams(void *unused)
{
    while (!churn.stops) {
        fflush(NULL);
        usleep(100);
    }
    return unused;
}

/*
 * After its handlers, fork locks the list of streams. fflush(NULL) holds that list while it
 * waits for a stream, whose holder may be waiting for the allocator.
 */
static void fork_does_not_deadlock_with_threads_that_use_stdio(void)
{
    FILE *stream = fopen("/dev/null", "w");

    assert_non_null(stream);
    churn_start(&churn, 0);

    pthread_t allocator = test_thread_start(allocate_with_stream_locked, stream);
    pthread_t flusher = test_thread_start(flush_all_streams, NULL);

    fork_and_wait(FORK_COUNT / 2, require_exact_budget);
    churn.stops = true;
    test_thread_join(allocator);
    test_thread_join(flusher);
    churn_finish(&churn);
}

static _Atomic bool has_stream;

/* The sleeps only make the bad order likely: exit, fork, and then malloc. Any order must end. */
static void *allocate_late_with_stream_locked(void *stream)
{
    flockfile(stream);
    has_stream = true;
    usleep(200 * 1000);
    malloc_trim(0);
    funlockfile(stream);
    return NULL;
}

static void *fork_soon(void *unused)
{
    usleep(100 * 1000);
    if (fork() == 0)
        _exit(0);
    return unused;
}

static void let_a_thread_hold_a_stream(void)
{
    test_thread_start(allocate_late_with_stream_locked, fopen("/dev/null", "w"));
    while (!has_stream)
        usleep(100);
}

static void exit_amid_both(void)
{
    alarm(60);
    let_a_thread_hold_a_stream();
    test_thread_start(fork_soon, NULL);
    exit(0);
}

static void fork_does_not_deadlock_with_an_exit_that_waits_for_a_stream(void)
{
    skip_unless(!CGM_TEST_SANITIZED, "a sanitizer objects to threads that outlive exit");
    fflush(NULL);
    fork_and_wait(1, exit_amid_both);
}

/* The likely order: a flush waits for the stream, a fork waits for the flush, and exit comes. */
static void exit_during_a_fork(void)
{
    alarm(60);
    let_a_thread_hold_a_stream();
    test_thread_start(flush_all_streams, NULL);
    test_thread_start(fork_soon, NULL);
    usleep(150 * 1000);
    exit(0);
}

static void an_exit_does_not_take_our_handlers_from_a_fork_that_has_begun(void)
{
    skip_unless(!CGM_TEST_SANITIZED, "a sanitizer objects to threads that outlive exit");
    fflush(NULL);
    fork_and_wait(1, exit_during_a_fork);
}

static _Atomic bool lingers_at_exit;

/* musl holds the loader's lock around a dynamic program's destructors, and its fork needs that. */
__attribute__((destructor)) static void linger_while_another_forks(void)
{
    if (!lingers_at_exit)
        return;
    usleep(300 * 1000);
    malloc_trim(0);
}

static void exit_slowly(void)
{
    alarm(60);
    lingers_at_exit = true;
    test_thread_start(fork_soon, NULL);
    exit(0);
}

static void fork_does_not_deadlock_with_destructors(void)
{
    skip_unless(!CGM_TEST_SANITIZED, "a sanitizer objects to threads that outlive exit");
    fflush(NULL);
    fork_and_wait(1, exit_slowly);
}

static pthread_t forker;

static void join_forker(void)
{
    pthread_join(forker, NULL);
}

static void exit_through_a_join(void)
{
    alarm(9); /* On musl, a fork that comes too late waits for 10 s. */
    atexit(join_forker);
    forker = test_thread_start(fork_soon, NULL);
    exit(0);
}

static void an_exit_handler_may_wait_for_a_thread_that_forks(void)
{
    skip_unless(!CGM_TEST_SANITIZED, "a sanitizer's checks at exit may take longer than that");
    fflush(NULL);
    fork_and_wait(1, exit_through_a_join);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        isolated_test(a_child_forked_amid_churn_frees_trims_starts_a_thread_and_keeps_budgets),
        isolated_test(the_hosts_fork_handlers_may_allocate),
        isolated_test(two_threads_may_fork_at_once_and_their_children_again),
        isolated_test(fork_does_not_deadlock_with_threads_that_use_stdio),
        isolated_test(fork_does_not_deadlock_with_an_exit_that_waits_for_a_stream),
        isolated_test(an_exit_does_not_take_our_handlers_from_a_fork_that_has_begun),
        isolated_test(fork_does_not_deadlock_with_destructors),
        isolated_test(an_exit_handler_may_wait_for_a_thread_that_forks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
