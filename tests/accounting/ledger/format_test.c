/*
 * A ledger that release 0.1.0 wrote must open whole in every later release.
 *
 * Never regenerate format1.txt, and use nothing from accounting/ledger/format.h here: both stand
 * for files on users' machines.
 */
#include "tests/accounting/ledger/jobs.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define FORMAT_OFFSET 16
#define FORMAT_1_SIZE 92811264

#define CAFE "ci/caf\xc3\xa9 \xe2\x98\x95"
#define LONGEST "0123456789012345678901234567890123456789012345678901234567890123456789012345678"

/* After comments, a line with the file's size; then lines of an offset and 64-bit words. */
static void expand_fixture(void)
{
    FILE *fixture = fopen(CGM_TEST_FIXTURE, "r");
    int descriptor = open(ledger_path, O_WRONLY | O_CREAT, 0600);
    char line[256];

    assert_non_null(fixture);
    while (fgets(line, sizeof(line), fixture) != NULL) {
        if (line[0] == '#')
            continue;

        char *at = line;
        off_t offset = (off_t)strtoull(line, &at, 16);

        if (*at++ != ':') {
            assert_ok(ftruncate(descriptor, offset));
            continue;
        }
        for (; *at == ' '; offset += (off_t)sizeof(uint64_t)) {
            uint64_t word = strtoull(at, &at, 16);

            assert_int_equal(pwrite(descriptor, &word, sizeof(word), offset), sizeof(word));
        }
    }
    fclose(fixture);
    close(descriptor);
}

static const struct {
    const char *path;
    cgm_key key;
    uint64_t value;
} facts[] = {
    {"/", CGM_MAX, CGM_UNLIMITED},
    {"/", CGM_EVENTS_OOM_KILL, 5},
    {"ci", CGM_MIN, 1001},
    {"ci", CGM_LOW, 2002},
    {"ci", CGM_HIGH, (uint64_t)6 << 30},
    {"ci", CGM_MAX, (uint64_t)8 << 30},
    {"ci", CGM_RESERVE, 5005},
    {"ci", CGM_PEAK, ((uint64_t)5 << 30) + 777},
    {"ci", CGM_PERSISTENT, 1},
    {"ci", CGM_FOOTPRINT_MAX, CGM_UNLIMITED},
    {"ci", CGM_OVERDRAFT, CGM_UNLIMITED},
    {"ci", CGM_INHERIT, 1},
    {"ci", CGM_RECURSIVE_PROTECTION, 1},
    {"ci", CGM_THROTTLE, 0},
    {"ci", CGM_EVENTS_LOW, 1},
    {"ci", CGM_EVENTS_HIGH, 2},
    {"ci", CGM_EVENTS_MAX, 3},
    {"ci", CGM_EVENTS_OOM, 4},
    {"ci", CGM_EVENTS_OOM_KILL, 5},
    {"ci", CGM_EVENTS_OOM_GROUP_KILL, 6},
    {"ci", CGM_LOCAL_EVENTS_OOM, 0},
    {"ci/job", CGM_LOCAL_EVENTS_LOW, 1},
    {"ci/job", CGM_LOCAL_EVENTS_OOM_GROUP_KILL, 6},
    {"ci/job", CGM_MAX, 64 * MIB},
    {"ci/job", CGM_OOM_GROUP, 1},
    {"ci/job", CGM_AT_MAX, CGM_AT_MAX_REFUSE},
    {CAFE, CGM_AT_MAX, CGM_AT_MAX_COUNT},
    {CAFE, CGM_THROTTLE, 1},
    {"held", CGM_PERSISTENT, 0},
    {"held/" LONGEST, CGM_MAX, 0},
};

static void assert_facts(struct actor *actor)
{
    for (size_t i = 0; i < ARRAY_COUNT(facts); i++)
        assert_int_equal(ask(actor, job_get, .path = facts[i].path, .key = facts[i].key),
                         facts[i].value);
}

static uint32_t format_of_file(void)
{
    int descriptor = open(ledger_path, O_RDONLY);
    uint32_t format = 0;

    assert_int_equal(pread(descriptor, &format, sizeof(format), FORMAT_OFFSET), sizeof(format));
    close(descriptor);
    return format;
}

static off_t size_of_file(void)
{
    struct stat status;

    assert_ok(stat(ledger_path, &status));
    return status.st_size;
}

static void a_format_1_ledger_keeps_its_groups_settings_and_events(void **state)
{
    (void)state;
    expand_fixture();

    struct actor *actor = actor_join("ci/job");

    assert_facts(actor);
    assert_int_equal(format_of_file(), 2);
    assert_int_equal(ask(actor, job_fill, .value = MIB), 64 * MIB);
}

static uint64_t job_next_child(const struct job *job)
{
    return cgm_next_child(job_group(job), job->value);
}

static void a_format_1_ledger_keeps_its_handles_and_their_order(void **state)
{
    (void)state;
    expand_fixture();

    struct actor *actor = actor_join(NULL);

    assert_int_equal(ask(actor, job_find, .path = "ci/job"), 0x300003);
    assert_int_equal(ask(actor, job_next_child, .path = "ci"), 0x300003);
    assert_int_equal(ask(actor, job_next_child, .path = "ci", .value = 0x300003),
                     ask(actor, job_find, .path = CAFE));
    assert_int_equal(ask(actor, job_create, .path = "ci/job"), EEXIST);
    assert_int_equal(ask(actor, job_create, .path = "ci/new"), 0);
    assert_true(ask(actor, job_find, .path = "ci/new") >
                ask(actor, job_find, .path = "held/" LONGEST));
}

/* The fixture's two processes were killed, one of them in the middle of a charge. */
static void a_format_1_ledgers_dead_are_reaped(void **state)
{
    (void)state;
    expand_fixture();

    struct actor *actor = actor_join(NULL);

    assert_nothing_left(actor);
    assert_int_equal(ask(actor, job_find, .path = "passing"), 0);
}

/* Answers with how many of the five calls that need format 2 gave the error in `value`. */
static uint64_t job_try_format_2(const struct job *job)
{
    static const char *const writes[][2] = {{"memory.footprint.max", "1G"},
                                            {"memory.overdraft", "1M"},
                                            {"memory.inherit", "0"},
                                            {"memory.fail_nth", "1000"},
                                            {"memory.at_max", "overdraw"}};
    cgm_group group = test_group(cgm_root(), MIB);
    uint64_t count = 0;

    for (size_t i = 0; i < ARRAY_COUNT(writes); i++)
        count += (cgm_write(group, writes[i][0], writes[i][1]) == 0 ? 0 : errno) == (int)job->value;
    return count + ((cgm_kill(group) == 0 ? 0 : errno) == (int)job->value);
}

/* A process that is about to join has only a mapping, and so has a child that joins late. */
static void the_format_stays_while_anyone_has_the_file_mapped(void **state)
{
    (void)state;
    expand_fixture();

    int descriptor = open(ledger_path, O_RDWR);
    void *mapping = mmap(NULL, FORMAT_1_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);

    close(descriptor);

    struct actor *actor = actor_join("ci/job");

    assert_facts(actor);
    assert_int_equal(ask(actor, job_try_format_2, .value = EPROTO), 6);
    assert_int_equal(ask(actor, job_fill, .value = MIB), 64 * MIB);
    assert_int_equal(ask(actor, job_get, .key = CGM_FOOTPRINT), 64 * MIB);
    ask(actor, job_check);
    assert_int_equal(format_of_file(), 1);
    assert_int_equal(size_of_file(), FORMAT_1_SIZE);
    actor_exit(actor);

    assert_ok(munmap(mapping, FORMAT_1_SIZE));
    assert_int_equal(ask(actor_join(NULL), job_try_format_2, .value = 0), 6);
}

static uint64_t job_join_with_no_room_to_grow(const struct job *job)
{
    test_require(setrlimit(RLIMIT_FSIZE, &(struct rlimit){FORMAT_1_SIZE, FORMAT_1_SIZE}) == 0);
    return job_join(job);
}

static void a_file_that_cannot_grow_keeps_its_format(void **state)
{
    (void)state;
    expand_fixture();

    struct actor *actor = actor_start();

    ask(actor, job_join_with_no_room_to_grow);
    assert_facts(actor);
    assert_int_equal(format_of_file(), 1);
}

/* Release 0.1 holds this lock from before it gives the file a size until the magic is written. */
static void a_file_that_the_old_release_is_setting_up_gets_its_format(void **state)
{
    (void)state;
    int descriptor = open(ledger_path, O_RDWR | O_CREAT, 0600);

    assert_ok(fcntl(descriptor, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK, .l_len = 1}));
    assert_nothing_left(actor_join(NULL));
    assert_int_equal(format_of_file(), 1);
    assert_int_equal(size_of_file(), FORMAT_1_SIZE);
    close(descriptor);
}

static uint64_t job_stop_and_join(const struct job *job)
{
    raise(SIGSTOP);
    return job_join(job);
}

static struct actor *start_traced_join(void)
{
    struct actor *victim = actor_start();

    unlink(ledger_path);
    expand_fixture();
    if (ptrace(PTRACE_SEIZE, victim->pid, NULL, NULL) != 0)
        skip();
    tell(victim, job_stop_and_join);
    assert_int_equal(waitpid(victim->pid, NULL, 0), victim->pid);
    return victim;
}

/* Runs to the next entry to a system call, or return from one. */
static void step(const struct actor *victim)
{
    assert_ok(ptrace(PTRACE_SYSCALL, victim->pid, NULL, NULL));
    assert_int_equal(waitpid(victim->pid, NULL, 0), victim->pid);
}

static void a_kill_at_any_point_of_the_migration_loses_nothing(void **state)
{
    unsigned half_done_count = 0;

    (void)state;
    for (unsigned stops = 0, format = 1; format == 1; stops++) {
        struct actor *victim = start_traced_join();

        for (unsigned i = 0; i < stops; i++)
            step(victim);
        actor_kill(victim);
        format = format_of_file();
        half_done_count += format == 1 && size_of_file() != FORMAT_1_SIZE;

        struct actor *successor = actor_join(NULL);

        assert_facts(successor);
        assert_int_equal(ask(successor, job_try_format_2, .value = 0), 6);
        assert_nothing_left(successor);
        actor_exit(successor);
    }
    assert_true(half_done_count > 0);
}

static void a_process_that_comes_during_the_migration_waits_and_harms_nobody(void **state)
{
    (void)state;
    struct actor *victim = start_traced_join();

    while (size_of_file() == FORMAT_1_SIZE)
        step(victim);
    assert_fails(open(ledger_path, O_RDONLY | O_NONBLOCK), -1, EWOULDBLOCK);

    struct actor *newcomer = tell(actor_start(), job_join);

    usleep(20000);
    assert_ok(ptrace(PTRACE_DETACH, victim->pid, NULL, NULL));
    actor_answer(victim);
    actor_answer(newcomer);
    assert_facts(newcomer);
    assert_int_equal(ask(newcomer, job_try_format_2, .value = EPROTO),
                     ask(victim, job_try_format_2, .value = EPROTO));
    actor_exit(newcomer);
    assert_nothing_left(victim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        stage_test(a_format_1_ledger_keeps_its_groups_settings_and_events),
        stage_test(a_format_1_ledger_keeps_its_handles_and_their_order),
        stage_test(a_format_1_ledgers_dead_are_reaped),
        stage_test(the_format_stays_while_anyone_has_the_file_mapped),
        stage_test(a_file_that_cannot_grow_keeps_its_format),
        stage_test(a_file_that_the_old_release_is_setting_up_gets_its_format),
        stage_test(a_kill_at_any_point_of_the_migration_loses_nothing),
        stage_test(a_process_that_comes_during_the_migration_waits_and_harms_nobody),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
