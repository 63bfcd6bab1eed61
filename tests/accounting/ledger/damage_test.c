/* Files that are not sound ledgers: each is refused with its cause, and left as it was. */
#include "tests/accounting/ledger/jobs.h"

#include "accounting/ledger/row.h"
#include "base/hooks.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#define AT(field) offsetof(struct ledger_file, field)

/* The slots, members and rows of the ledger that make_ledger leaves. */
enum {
    KEPT = 2,
    FIRST_CHILD,
    SECOND_CHILD,
    TOMBSTONE,
    FREE_SLOT
};

enum {
    PARENT = 1,
    HEIR
};

#define HOME_ROW 1

static void write_at(size_t offset, const void *bytes, size_t size)
{
    int descriptor = open(ledger_path, O_WRONLY | O_CREAT, 0600);

    assert_int_equal(pwrite(descriptor, bytes, size, (off_t)offset), size);
    close(descriptor);
}

static uint32_t read_at(size_t offset)
{
    int descriptor = open(ledger_path, O_RDONLY);
    uint32_t value = 0;

    assert_int_equal(pread(descriptor, &value, sizeof(value), (off_t)offset), sizeof(value));
    close(descriptor);
    return value;
}

static void flip(size_t offset, uint32_t bits)
{
    uint32_t value = read_at(offset) ^ bits;

    write_at(offset, &value, sizeof(value));
}

/* Has a record of every kind and state, and two dead members that nobody has reaped. */
static void make_ledger(void)
{
    struct actor *parent = actor_join(NULL);

    make_group(parent, "kept", 8 * MIB);
    assert_int_equal(ask(parent, job_create, .path = "kept/first"), 0);
    assert_int_equal(ask(parent, job_create, .path = "kept/second"), 0);
    assert_int_equal(ask(parent, job_create, .path = "kept/removed"), 0);
    assert_int_equal(ask(parent, job_create, .path = "kept/freed"), 0);
    assert_true(ask(parent, job_hold, .path = "kept/removed", .value = MIB));
    assert_int_equal(ask(parent, job_charge, .path = "kept/removed", .value = 100), 0);
    assert_true(ask(parent, job_hold, .path = "kept/first", .value = MIB));
    assert_int_equal(ask(parent, job_charge, .path = "kept/second", .value = 100), 0);
    assert_int_equal(ask(parent, job_remove, .path = "kept/removed"), 0);
    assert_int_equal(ask(parent, job_remove, .path = "kept/freed"), 0);

    struct actor *heir = actor_fork(parent);

    ask(heir, job_join);
    actor_kill(heir);
    actor_kill(parent);
    assert_int_equal(read_at(AT(header.first_free_group)), FREE_SLOT);
    assert_int_equal(read_at(AT(groups[TOMBSTONE].state)), GROUP_REMOVED);
}

static void a_foreign_file_is_refused(void **state)
{
    static const char text[] = "# Someone's notes, which are longer than our magic.\n";

    (void)state;
    write_at(0, "x", 1);
    assert_refused("not a cgmalloc ledger");
    write_at(0, text, sizeof(text));
    assert_refused("not a cgmalloc ledger");
    assert_ok(truncate(ledger_path, sizeof(struct ledger_file)));
    assert_refused("not a cgmalloc ledger");
}

static void a_used_ledger_that_lost_its_header_is_not_set_up_again(void **state)
{
    static const char zeros[4096];

    (void)state;
    make_ledger();
    write_at(0, zeros, sizeof(zeros));
    assert_refused("not a cgmalloc ledger");
}

static void a_truncated_ledger_is_refused(void **state)
{
    static const size_t sizes[] = {sizeof(struct ledger_file) - 1, AT(groups), 4096, 18, 3};

    (void)state;
    make_ledger();
    for (size_t i = 0; i < ARRAY_COUNT(sizes); i++) {
        assert_ok(truncate(ledger_path, (off_t)sizes[i]));
        assert_refused("the file is truncated");
    }
}

static void a_newer_ledger_is_refused_whatever_its_size(void **state)
{
    (void)state;
    make_ledger();
    flip(AT(header.format), 0x7U ^ LEDGER_FORMAT);
    assert_refused("format 7 is newer than this release's 2");
    assert_ok(truncate(ledger_path, 100));
    assert_refused("format 7 is newer");
}

static void an_empty_file_is_set_up(void **state)
{
    (void)state;
    write_at(0, "", 0);
    assert_nothing_left(actor_join(NULL));
}

static void what_is_not_a_file_is_refused(void **state)
{
    (void)state;
    assert_ok(mkfifo(ledger_path, 0600));
    assert_gives_up(tell(actor_start(), job_join_and_exit), "not a regular file");
    setenv("CGMALLOC_LEDGER", stage_directory, 1);
    assert_gives_up(tell(actor_start(), job_join_and_exit), "Is a directory");
}

static void the_default_file_may_not_be_a_link(void **state)
{
    char path[PATH_MAX];

    (void)state;
    write_at(0, "", 0);
    snprintf(path, sizeof(path), "%s/cgmalloc.ledger", stage_directory);
    assert_ok(symlink(ledger_path, path));
    unsetenv("CGMALLOC_LEDGER");
    setenv("CGMALLOC_GROUP", "/", 1);
    assert_refused(strerror(ELOOP));
}

static void another_users_file_is_refused(void **state)
{
    (void)state;
    make_ledger();
    assert_ok(chmod(ledger_path, 0666));
    if (chown(ledger_path, geteuid() + 1, (gid_t)-1) != 0)
        skip();
    assert_refused("another user owns it");
}

static uint64_t job_join_without_stderr(const struct job *job)
{
    close(STDERR_FILENO);
    return job_join_and_exit(job);
}

static void a_message_for_a_closed_stderr_does_not_land_in_the_file(void **state)
{
    (void)state;
    write_at(0, "notes", 5);

    uint64_t digest = file_digest(ledger_path);

    assert_int_equal(actor_wait(tell(actor_start(), job_join_without_stderr)), STATUS_CANNOT_RUN);
    assert_int_equal(file_digest(ledger_path), digest);
}

static uint64_t job_join_with_small_files(const struct job *job)
{
    test_require(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, MIB}) == 0);
    return job_join_and_exit(job);
}

static void a_limit_on_file_size_is_named_and_raises_no_signal(void **state)
{
    (void)state;
    assert_gives_up(tell(actor_start(), job_join_with_small_files), "File too large");
}

struct damage {
    size_t offset;
    uint32_t flipped_bits;
    const char *cause;
};

static const struct damage damages[] = {
    {AT(header.format), LEDGER_FORMAT, "wrong format"},
    {AT(header.group_count), 1U << 20, "a table's size is out of range"},
    {AT(header.group_count), 1U << 16, "a table's size is wrong"},
    {AT(header.row_count), 1U << 16, "a table's size is wrong"},
    {AT(header.member_count), 1U << 10, "a table's size is wrong"},
    {AT(header.version), 1U << 15, "the last transaction names no process"},
    {AT(header.version), 100, "the last transaction names no process"},
    {AT(header.first_free_group), 1U << 10, "a free list starts outside its table"},
    {AT(header.first_free_group), FREE_SLOT, "the list of free groups"},
    {AT(header.last_serial.high), 1U << 20, "the last serial"},
    {AT(buckets[7]), KEPT, "the index of names"},
    {AT(members[PARENT].state), 8, "a process's state"},
    {AT(members[HEIR].state), MEMBER_LIVE, "a row belongs to no process"},
    {AT(members[HEIR].first_row), 1U << 30, "a process's list of rows"},
    {AT(members[PARENT].heir_row_count), 1, "count of inherited rows"},
    {AT(rows[0].holder), 1, "the unused first row"},
    {AT(rows[HOME_ROW].holder), 1U << 31, "a row's kind"},
    {AT(rows[HOME_ROW].group), 1U << 30, "a row is on no group"},
    {AT(rows[HOME_ROW].bytes), 1, "a row's bytes"},
    {AT(rows[HOME_ROW].next), HOME_ROW, "a process's list of rows"},
    {AT(groups[0].state), GROUP_LIVE, "the unused first group"},
    {AT(groups[ROOT_GROUP].parent), KEPT, "the root group"},
    {AT(groups[ROOT_GROUP].usage), 16, "not the sum of its rows"},
    {AT(groups[KEPT].explicit_bytes), 1, "not the sum of its rows"},
    {AT(groups[KEPT].unmanaged_bytes.high), 1, "not the sum of its rows"},
    {AT(groups[FREE_SLOT].usage), 1, "not the sum of its rows"},
    {AT(group_annexes[KEPT].footprint_adjustment), 1, "footprint is not the sum of its rows"},
    {AT(group_annexes[KEPT].marks), 2, "a group's options"},
    {AT(groups[KEPT].state), 4, "a group's state"},
    {AT(groups[KEPT].options), 4, "a group's options"},
    {AT(groups[KEPT].name), 1, "a group's name or parent"},
    {AT(groups[KEPT].parent), ROOT_GROUP ^ FIRST_CHILD, "a group's name or parent"},
    {AT(groups[FIRST_CHILD].depth), 1, "a group's depth"},
    {AT(groups[KEPT].serial), 1U << 20, "a group's serial"},
    {AT(groups[KEPT].users), 1, "count of users"},
    {AT(groups[KEPT].homes), 1, "count of users"},
    {AT(groups[KEPT].dying_descendants), 1, "count of removed descendants"},
    {AT(groups[KEPT].first_child), FIRST_CHILD ^ SECOND_CHILD, "a ring of siblings"},
    {AT(groups[FIRST_CHILD].first_child), KEPT, "a ring of siblings"},
    {AT(groups[FIRST_CHILD].next_sibling), SECOND_CHILD ^ FIRST_CHILD, "a ring of siblings"},
    {AT(groups[FIRST_CHILD].next_in_bucket), FIRST_CHILD, "the index of names"},
    {AT(groups[FREE_SLOT].next_sibling), FREE_SLOT, "a free list does not end"},
};

static void each_kind_of_corruption_is_named(void **state)
{
    (void)state;
    make_ledger();
    for (size_t i = 0; i < ARRAY_COUNT(damages); i++) {
        flip(damages[i].offset, damages[i].flipped_bits);
        assert_refused(damages[i].cause);
        flip(damages[i].offset, damages[i].flipped_bits);
    }
    assert_nothing_left(actor_join(NULL));
}

static void a_damaged_log_is_not_applied(void **state)
{
    static const struct damage log_damages[] = {
        {AT(logs[PARENT].entry_count), 1U << 20, "is too long"},
        {AT(logs[PARENT].entries[0].offset), 1U << 30, "writes outside the tables"},
        {AT(logs[PARENT].entries[0].offset), 1, "writes outside the tables"},
        {AT(logs[PARENT].entries[0].after), 1, "does not match the tables"},
        {AT(groups[ROOT_GROUP].homes), 2,
         "count of users"}, /* Nor a sound log in a damaged file. */
    };
    struct actor *parent = actor_join(NULL);

    (void)state;
    assert_int_equal(ask(parent, job_charge, .value = 100), 0);
    actor_kill(parent);
    flip(AT(header.version), PARENT);
    for (size_t i = 0; i < ARRAY_COUNT(log_damages); i++) {
        flip(log_damages[i].offset, log_damages[i].flipped_bits);
        assert_refused(log_damages[i].cause);
        flip(log_damages[i].offset, log_damages[i].flipped_bits);
    }
    assert_nothing_left(actor_join(NULL));
}

static void a_small_ledger_is_checked_even_while_in_use(void **state)
{
    (void)state;
    actor_join(NULL);
    flip(AT(groups[ROOT_GROUP].usage), 1);
    assert_refused("corrupt: a group's usage");
}

static bool is_on_tmpfs(void)
{
    struct statfs filesystem;

    return statfs(ledger_path, &filesystem) == 0 && filesystem.f_type == TMPFS_MAGIC;
}

/* Reading a hole through the mapping would take space, or raise SIGBUS if there is none. */
static void a_damaged_header_is_not_followed_even_while_in_use(void **state)
{
    struct stat before;
    struct stat after;

    (void)state;
    actor_join(NULL);
    for (size_t i = 0; damages[i].offset != AT(header.first_free_group); i++) {
        flip(damages[i].offset, damages[i].flipped_bits);
        assert_ok(stat(ledger_path, &before));
        assert_refused(damages[i].cause);
        assert_ok(stat(ledger_path, &after));
        assert_true(after.st_blocks <= before.st_blocks || !is_on_tmpfs());
        flip(damages[i].offset, damages[i].flipped_bits);
    }
}

static uint64_t job_damage_private_ledger(const struct job *job)
{
    cgm_group group = test_group(cgm_root(), CGM_UNLIMITED);

    for (int i = 0; i < 3000; i++)
        test_require(test_pile_add(&job_pile, test_group(group, MIB), 100));
    test_require(cgm_remove(cgm_next_child(group, 0)) == 0 && cgm_ledger_path() == NULL);
    job_check(job);
    ledger_group(handle_slot(group))->usage.low.word++;
    return ledger_check(true) != NULL;
}

static void a_private_ledger_can_be_checked_too(void **state)
{
    (void)state;
    unsetenv("CGMALLOC_LEDGER");
    assert_true(ask(actor_start(), job_damage_private_ledger));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        stage_test(a_foreign_file_is_refused),
        stage_test(a_used_ledger_that_lost_its_header_is_not_set_up_again),
        stage_test(a_truncated_ledger_is_refused),
        stage_test(a_newer_ledger_is_refused_whatever_its_size),
        stage_test(an_empty_file_is_set_up),
        stage_test(what_is_not_a_file_is_refused),
        stage_test(the_default_file_may_not_be_a_link),
        stage_test(another_users_file_is_refused),
        stage_test(a_message_for_a_closed_stderr_does_not_land_in_the_file),
        stage_test(a_limit_on_file_size_is_named_and_raises_no_signal),
        stage_test(each_kind_of_corruption_is_named),
        stage_test(a_damaged_log_is_not_applied),
        stage_test(a_small_ledger_is_checked_even_while_in_use),
        stage_test(a_damaged_header_is_not_followed_even_while_in_use),
        stage_test(a_private_ledger_can_be_checked_too),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
