/* A full ledger, or an awkward filesystem: a clear refusal, and life goes on once there is room. */
#include "tests/accounting/ledger/jobs.h"

#include "accounting/ledger/row.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>

static uint64_t job_create_until_refused(const struct job *job)
{
    uint64_t count = 0;

    while (cgm_create(job_group(job), NULL, 0) != 0)
        count++;
    test_require(errno == ENOSPC);
    return count;
}

static void a_full_table_of_groups_refuses_until_their_user_dies(void **state)
{
    struct actor *observer = actor_join(NULL);
    struct actor *hog = actor_join(NULL);

    (void)state;
    assert_int_equal(ask(hog, job_create_until_refused), SHARED_GROUPS_MAX - 2);
    assert_int_equal(ask(observer, job_create, .path = "a"), ENOSPC);
    assert_int_equal(actor_wait(tell(actor_start(), job_join_and_exit)), 0);

    setenv("CGMALLOC_MAX", "4M", 1);
    assert_gives_up(tell(actor_start(), job_join_and_exit), "the ledger or its filesystem is full");
    actor_kill(hog);
    assert_int_equal(actor_wait(tell(actor_start(), job_join_and_exit)), 0);
    assert_nothing_left(observer);
}

/* Every other request is in a group that has a footprint.max. */
static uint64_t job_leave_survivors(const struct job *job)
{
    cgm_group parents[] = {job_group(job), test_group(job_group(job), CGM_UNLIMITED)};

    test_set(parents[1], CGM_FOOTPRINT_MAX, 1024 * MIB);
    for (uint64_t i = 0; i < job->value; i++) {
        cgm_group request = cgm_create(parents[i % 2], NULL, 0);

        test_require(test_pile_add(&job_pile, request, 16) && cgm_remove(request) == 0);
    }
    return test_live(parents[0]);
}

static void objects_that_outlive_their_groups_do_not_fill_the_table(void **state)
{
    struct actor *observer = actor_join(NULL);
    struct actor *server = actor_join(NULL);
    uint64_t count = SHARED_GROUPS_MAX + 1000;

    (void)state;
    make_group(observer, "a", CGM_UNLIMITED);
    assert_int_equal(ask(server, job_leave_survivors, .path = "a", .value = count), 16 * count);
    assert_int_equal(ask(observer, job_create, .path = "b"), 0);
    assert_int_equal(ask(observer, job_remove, .path = "b"), 0);

    struct actor *child = actor_fork(server);

    ask(child, job_free_all);
    ask(child, job_check);
    assert_int_equal(usage_of(observer, "a"), 16 * count);
    ask(server, job_free_all);
    assert_int_equal(usage_of(observer, "a"), 0);
    actor_kill(child);
    actor_kill(server);
    assert_nothing_left(observer);
}

static uint64_t job_take_every_row(const struct job *job)
{
    cgm_group group = job_group(job);
    uint32_t row;
    int error;

    while ((error = row_open(group, ROW_OBJECTS, &row)) == 0)
        continue;
    return (uint64_t)error;
}

static void a_full_table_of_rows_refuses_until_their_holder_dies(void **state)
{
    struct actor *hog = actor_join(NULL);
    struct actor *other = actor_join(NULL);

    (void)state;
    make_group(hog, "a", CGM_UNLIMITED);
    assert_true(ask(other, job_hold, .value = 16));
    assert_int_equal(ask(hog, job_take_every_row), ENOSPC);

    assert_true(ask(other, job_hold, .value = MIB));
    assert_int_equal(ask(other, job_create, .path = "b"), ENOSPC);
    assert_int_equal(ask(other, job_charge, .path = "a", .value = 1), ENOSPC);
    assert_gives_up(tell(actor_start(), job_join_and_exit), "the ledger or its filesystem is full");
    assert_gives_up(tell(actor_fork(other), job_join_and_exit), "or its filesystem is full");

    actor_kill(other);
    actor_kill(hog);
    assert_nothing_left(actor_join(NULL));
}

static uint64_t job_is_private(const struct job *job)
{
    return job_hold(job) && cgm_ledger_path() == NULL;
}

static void under_a_supervisor_a_full_ledger_means_a_private_one(void **state)
{
    (void)state;
    setenv("CGMALLOC_RUN", "1", 1);

    struct actor *hog = actor_join(NULL);

    assert_true(ask(hog, job_hold, .value = 16));
    assert_int_equal(ask(hog, job_take_every_row), ENOSPC);
    assert_true(ask(actor_start(), job_is_private, .value = MIB));
    assert_true(ask(actor_fork(hog), job_is_private, .value = MIB));
    assert_true(ask(actor_clone(hog), job_is_private, .value = MIB));
    assert_string_equal(stage_errors(), "");
    unsetenv("CGMALLOC_RUN");
}

/* One lock on every place stands in for 4,096 processes. */
static void a_full_table_of_processes_refuses_a_newcomer_and_a_child(void **state)
{
    struct actor *member = actor_join(NULL);
    struct flock lock = {.l_type = F_WRLCK, .l_start = 2, .l_len = MEMBERS_MAX - 1};
    int descriptor = open(ledger_path, O_RDWR);
    struct statfs filesystem;

    (void)state;
    assert_ok(fstatfs(descriptor, &filesystem));
    if (filesystem.f_type == OVERLAYFS_SUPER_MAGIC)
        skip();
    assert_ok(fcntl(descriptor, F_OFD_SETLK, &lock));
    assert_refused("the ledger is full: too many processes");
    assert_gives_up(tell(actor_fork(member), job_join_and_exit), "too many processes");

    actor_kill(member);
    assert_nothing_left(actor_join(NULL));
    close(descriptor);
}

/* ---- On a small tmpfs that only this program can see ---- */

static bool has_namespaces;

static bool write_text(const char *path, const char *text)
{
    int descriptor = open(path, O_WRONLY);
    bool written = write(descriptor, text, strlen(text)) == (ssize_t)strlen(text);

    close(descriptor);
    return written;
}

static bool enter_namespaces(void)
{
    char users[32];
    char groups[32];

    snprintf(users, sizeof(users), "0 %u 1", geteuid());
    snprintf(groups, sizeof(groups), "0 %u 1", getegid());
    return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && write_text("/proc/self/uid_map", users) &&
           write_text("/proc/self/setgroups", "deny") && write_text("/proc/self/gid_map", groups);
}

/* A child tries first: a host may allow the namespaces but not the maps, and there is no way out.
 */
static void try_namespaces(void *arg)
{
    (void)arg;
    _exit(enter_namespaces() ? 0 : 1);
}

static void mount_small_filesystem(void)
{
    if (!has_namespaces || mount("tmpfs", stage_directory, "tmpfs", 0, "size=1m") != 0)
        skip();
}

static int unmount_and_tear_down(void **state)
{
    while (has_namespaces && umount2(stage_directory, MNT_DETACH) == 0)
        continue;
    return stage_tear_down(state);
}

#define filesystem_test(test)                                                                      \
    cmocka_unit_test_setup_teardown(test, stage_set_up, unmount_and_tear_down)

static const char *ballast_path(void)
{
    static char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/ballast", stage_directory);
    return path;
}

static void fill_filesystem(size_t spare_bytes)
{
    static const char page[4096];
    int descriptor = open(ballast_path(), O_WRONLY | O_CREAT | O_APPEND, 0600);

    while (write(descriptor, page, sizeof(page)) > 0)
        continue;
    assert_int_equal(errno, ENOSPC);
    assert_ok(ftruncate(descriptor, lseek(descriptor, 0, SEEK_END) - (off_t)spare_bytes));
    close(descriptor);
}

static void a_new_ledger_that_does_not_fit_is_left_empty(void **state)
{
    (void)state;
    mount_small_filesystem();
    close(open(ledger_path, O_WRONLY | O_CREAT, 0600));
    for (size_t spare_bytes = 0; spare_bytes <= 256 * KIB; spare_bytes += 64 * KIB) {
        fill_filesystem(spare_bytes);
        assert_refused("cannot set it up: No space left on device");
    }
    assert_ok(unlink(ballast_path()));
    assert_nothing_left(actor_join(NULL));
}

static void a_ledger_that_cannot_grow_still_serves_its_members(void **state)
{
    (void)state;
    mount_small_filesystem();

    struct actor *member = actor_join(NULL);

    assert_true(ask(member, job_hold, .value = 16));
    fill_filesystem(0);
    assert_in_range(ask(member, job_create_until_refused), 1, 200);
    assert_true(ask(member, job_hold, .value = MIB));
    if (sysconf(_SC_PAGESIZE) == sizeof(struct ledger_log))
        assert_refused("cannot join it: No space left on device");

    assert_ok(unlink(ballast_path()));
    assert_int_equal(ask(member, job_create, .path = "a"), 0);
    ask(actor_join(NULL), job_check);
}

static void holes_that_cannot_be_filled_raise_no_signal(void **state)
{
    char copy[PATH_MAX];

    (void)state;
    mount_small_filesystem();
    actor_exit(actor_join(NULL));
    snprintf(copy, sizeof(copy), "%s/copy", stage_directory);
    copy_sparsely(ledger_path, copy);
    assert_ok(rename(copy, ledger_path));

    fill_filesystem(0);
    assert_refused("cannot fill its holes: No space left on device");
    assert_ok(unlink(ballast_path()));
    assert_nothing_left(actor_join(NULL));
}

static void a_damaged_index_into_a_hole_raises_no_signal(void **state)
{
    static const size_t offsets[] = {
        offsetof(struct ledger_header, group_count), offsetof(struct ledger_header, row_count),
        offsetof(struct ledger_header, member_count), offsetof(struct ledger_header, version)};
    const uint32_t far = 4000;

    (void)state;
    mount_small_filesystem();
    actor_exit(actor_join(NULL));
    fill_filesystem(0);

    int descriptor = open(ledger_path, O_RDWR);

    for (size_t i = 0; i < ARRAY_COUNT(offsets); i++) {
        uint32_t sound;

        assert_int_equal(pread(descriptor, &sound, sizeof(sound), (off_t)offsets[i]), sizeof(far));
        assert_int_equal(pwrite(descriptor, &far, sizeof(far), (off_t)offsets[i]), sizeof(far));
        assert_refused("corrupt");
        assert_int_equal(pwrite(descriptor, &sound, sizeof(sound), (off_t)offsets[i]), sizeof(far));
    }
    close(descriptor);
}

static void mount_overlay(void)
{
    mount_small_filesystem();
    assert_ok(chdir(stage_directory));
    assert_ok(mkdir("lower", 0700) | mkdir("upper", 0700) | mkdir("work", 0700));

    int result = mount("overlay", stage_directory, "overlay", 0,
                       "lowerdir=lower,upperdir=upper,workdir=work");

    assert_ok(chdir("/"));
    if (result != 0)
        skip();
}

/* A mapping there does not keep its file's locks, which is how we tell the living. */
static void on_overlayfs_members_stay_billed_until_they_die(void **state)
{
    (void)state;
    mount_overlay();

    struct actor *holder = actor_join(NULL);
    struct actor *observer = actor_join(NULL);
    struct actor *child = actor_fork(holder);

    assert_int_equal(ask(holder, job_charge, .value = 1000), 0);
    assert_int_equal(ask(child, job_charge, .value = 50), 0);
    assert_int_equal(usage_of(observer, "/"), 1050);
    actor_kill(child);
    assert_int_equal(usage_of(observer, "/"), 1000);
    actor_kill(holder);
    assert_nothing_left(observer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        stage_test(a_full_table_of_groups_refuses_until_their_user_dies),
        stage_test(objects_that_outlive_their_groups_do_not_fill_the_table),
        stage_test(a_full_table_of_rows_refuses_until_their_holder_dies),
        stage_test(under_a_supervisor_a_full_ledger_means_a_private_one),
        stage_test(a_full_table_of_processes_refuses_a_newcomer_and_a_child),
        filesystem_test(a_new_ledger_that_does_not_fit_is_left_empty),
        filesystem_test(a_ledger_that_cannot_grow_still_serves_its_members),
        filesystem_test(holes_that_cannot_be_filled_raise_no_signal),
        filesystem_test(a_damaged_index_into_a_hole_raises_no_signal),
        filesystem_test(on_overlayfs_members_stay_billed_until_they_die),
    };
    struct test_child trial;

    test_run_child(&trial, try_namespaces, NULL, TEST_CHILD_TIMEOUT_S);
    has_namespaces = trial.exit_status == 0 && enter_namespaces();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
