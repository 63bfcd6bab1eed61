/* Watches, and what other processes do to our groups. Runs on both kinds of ledger. */
#include "tests/accounting/pressure/cache.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Empties the descriptor. */
static bool was_woken(int descriptor)
{
    struct pollfd entry = {.fd = descriptor, .events = POLLIN};
    bool is_readable = poll(&entry, 1, 0) == 1;
    char buffer[64];

    while (read(descriptor, buffer, sizeof(buffer)) > 0)
        continue;
    test_require(errno == EAGAIN);
    return is_readable;
}

static void refuse_in(void *group)
{
    test_require(cgm_malloc(*(cgm_group *)group, 1) == NULL);
}

static void every_watch_wakes_for_its_subtree_and_for_removal(void **state)
{
    (void)state;
    cgm_group parent = test_group(cgm_home(), CGM_UNLIMITED);
    cgm_group child = test_group(parent, 0);
    cgm_group stranger = test_group(cgm_home(), 0);
    int first = cgm_watch(parent, 0);
    int second = cgm_watch(parent, 0);

    assert_int_equal(fcntl(first, F_GETFD), FD_CLOEXEC);
    refuse_in(&stranger);
    assert_false(was_woken(first));
    refuse_in(&child);
    assert_true(was_woken(first));
    assert_true(was_woken(second));
    assert_false(was_woken(first));

    assert_ok(cgm_unwatch(second));
    refuse_in(&child);
    assert_true(was_woken(first));
    assert_ok(cgm_remove(child));
    assert_ok(cgm_remove(parent));
    assert_true(was_woken(first));
    assert_ok(cgm_unwatch(first));
}

static void bad_watches_get_their_own_errors(void **state)
{
    (void)state;
    int descriptor = cgm_watch(cgm_home(), 0);

    assert_fails(cgm_watch(cgm_home(), 1), -1, EINVAL);
    assert_fails(cgm_watch(0, 0), -1, ENOENT);
    assert_fails(cgm_unwatch(STDERR_FILENO), -1, EBADF);
    assert_ok(cgm_unwatch(descriptor));
    assert_fails(fcntl(descriptor, F_GETFD), -1, EBADF);
    assert_fails(cgm_unwatch(descriptor), -1, EBADF);
}

struct watched {
    cgm_group group;
    int descriptor;
};

static void refuse_and_unwatch(void *arg)
{
    struct watched *watched = arg;

    was_woken(watched->descriptor);
    refuse_in(&watched->group);
    test_require(was_woken(watched->descriptor));
    refuse_in(&watched->group);
    test_require(cgm_unwatch(watched->descriptor) == 0);
}

static void a_childs_events_wake_its_parent_only_on_a_shared_ledger(void **state)
{
    (void)state;
    struct watched watched = {.group = test_group(cgm_home(), 0)};

    watched.descriptor = cgm_watch(watched.group, 0);
    assert_passes_in_a_child(refuse_and_unwatch, &watched);
    assert_int_equal(was_woken(watched.descriptor), cgm_ledger_path() != NULL);
    refuse_in(&watched.group);
    assert_true(was_woken(watched.descriptor));
    assert_ok(cgm_unwatch(watched.descriptor));
}

static void a_child_that_ran_no_fork_handlers_unwatches_only_for_itself(void **state)
{
    (void)state;
    cgm_group group = test_group(cgm_home(), 0);
    int descriptor = cgm_watch(group, 0);
    int status;
    pid_t child = _Fork();

    if (child == 0)
        _exit(cgm_unwatch(descriptor) == 0 ? 0 : 1);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    was_woken(descriptor);
    refuse_in(&group);
    assert_true(was_woken(descriptor));
    assert_ok(cgm_unwatch(descriptor));
}

static void the_ledger_is_not_touched_once_nobody_watches(void **state)
{
    (void)state;
    const struct timespec long_ago[2] = {{.tv_sec = 1}, {.tv_sec = 1}};
    cgm_group group = test_group(cgm_home(), 0);
    struct stat status;

    if (cgm_ledger_path() == NULL)
        skip();
    assert_ok(cgm_unwatch(cgm_watch(group, 0)));
    assert_ok(utimensat(AT_FDCWD, cgm_ledger_path(), long_ago, 0));
    assert_ok(cgm_record_event(group, CGM_EVENTS_HIGH));
    assert_ok(stat(cgm_ledger_path(), &status));
    assert_int_equal(status.st_atim.tv_sec, 1);
}

static void remove_group(void *group)
{
    test_require(cgm_remove(*(cgm_group *)group) == 0);
}

static void shrinkers_end_with_a_group_that_another_process_removed(void **state)
{
    (void)state;
    cgm_group parent = test_group(cgm_home(), CGM_UNLIMITED);
    cgm_group busy = test_group(parent, CGM_UNLIMITED);
    cgm_group idle = test_group(parent, CGM_UNLIMITED);
    atomic_uint calls = 0;

    if (cgm_ledger_path() == NULL)
        skip();
    assert_ok(cgm_charge(busy, KIB));
    assert_ok(cgm_add_shrinker(busy, count_call, &calls, 0));
    assert_ok(cgm_add_shrinker(idle, count_call, &calls, 0));
    assert_passes_in_a_child(remove_group, &busy);
    assert_fails(cgm_reclaim(parent, 1), -1, EAGAIN);
    assert_int_equal(calls, 0);
    assert_ok(cgm_uncharge(busy, KIB));
    assert_passes_in_a_child(remove_group, &idle);
    assert_int_equal(test_stat(parent, "nr_dying_descendants"), 0);
}

static void the_same_holds_on_a_shared_ledger(void **state)
{
    (void)state;
    char variable[] = "CGMALLOC_LEDGER=/tmp/cgmalloc-watch-XXXXXX";
    char *path = strchr(variable, '/');
    struct test_child child;

    if (cgm_ledger_path() != NULL || test_is_emulated())
        skip();
    assert_ok(close(mkstemp(path)));
    test_run_self(&child, "shared", (const char *[]){variable, NULL});
    unlink(path);
    assert_child_exited(&child, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_watch_wakes_for_its_subtree_and_for_removal),
        cmocka_unit_test(bad_watches_get_their_own_errors),
        cmocka_unit_test(a_childs_events_wake_its_parent_only_on_a_shared_ledger),
        cmocka_unit_test(a_child_that_ran_no_fork_handlers_unwatches_only_for_itself),
        cmocka_unit_test(the_ledger_is_not_touched_once_nobody_watches),
        cmocka_unit_test(shrinkers_end_with_a_group_that_another_process_removed),
        cmocka_unit_test(the_same_holds_on_a_shared_ledger),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
