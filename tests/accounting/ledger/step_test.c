/*
 * A process that is killed or stopped at every instruction that changes the ledger.
 *
 * The victim is single-stepped. A copy of the file has none of its locks, so each copy is the
 * ledger as a kill at that instruction would leave it.
 */
#include "tests/accounting/ledger/jobs.h"

#include "accounting/ledger/format.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#define WATCHED_RECORDS 24

/* The first records of each table. Nothing but a bucket changes without one of these. */
struct image {
    off_t file_bytes;
    char header[sizeof(struct ledger_header)];
    char members[WATCHED_RECORDS * sizeof(struct ledger_member)];
    char rows[WATCHED_RECORDS * sizeof(struct ledger_row)];
    char groups[WATCHED_RECORDS * sizeof(struct ledger_group)];
};

struct trace {
    struct actor *victim;
    int descriptor;
    const struct ledger_file *file;
    struct image image;
};

static bool has_changed(struct trace *trace)
{
    static struct image now;
    const struct ledger_file *file = trace->file;

    memset(&now, 0, sizeof(now));
    now.file_bytes = lseek(trace->descriptor, 0, SEEK_END);
    if (now.file_bytes == sizeof(*file)) {
        memcpy(now.header, &file->header, sizeof(now.header));
        memcpy(now.members, file->members, sizeof(now.members));
        memcpy(now.rows, file->rows, sizeof(now.rows));
        memcpy(now.groups, file->groups, sizeof(now.groups));
    }

    bool changed = memcmp(&now, &trace->image, sizeof(now)) != 0;

    trace->image = now;
    return changed;
}

/* The victim's job begins and ends with SIGSTOP. */
static void begin_trace(struct trace *trace, struct actor *victim,
                        uint64_t (*run)(const struct job *))
{
    int status = 0;

    /* On other processors, single steps can keep an atomic operation from ever succeeding. */
    if (!CGM_TEST_CAN_STEP || ptrace(PTRACE_SEIZE, victim->pid, NULL, NULL) != 0)
        skip();
    *trace = (struct trace){victim, .descriptor = open(ledger_path, O_RDONLY | O_CREAT, 0600)};
    trace->file = mmap(NULL, sizeof(*trace->file), PROT_READ, MAP_SHARED, trace->descriptor, 0);
    assert_true(trace->file != MAP_FAILED);
    assert_ok(madvise((void *)trace->file, sizeof(*trace->file), MADV_RANDOM));
    tell(victim, run);
    assert_int_equal(waitpid(victim->pid, &status, 0), victim->pid);
    assert_true(WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
    has_changed(trace);
}

/* These three give false at the end of the job. */
static bool resume(const struct trace *trace, int request)
{
    int status = 0;

    assert_ok(ptrace(request, trace->victim->pid, NULL, NULL));
    assert_int_equal(waitpid(trace->victim->pid, &status, 0), trace->victim->pid);
    assert_true(WIFSTOPPED(status));
    if (WSTOPSIG(status) == SIGSTOP)
        return false;
    assert_true(WSTOPSIG(status) == SIGTRAP || WSTOPSIG(status) == SIGCHLD);
    return true;
}

static bool step_to_next_change(struct trace *trace)
{
    has_changed(trace);
    while (resume(trace, PTRACE_SINGLESTEP)) {
        if (has_changed(trace))
            return true;
    }
    return false;
}

static bool step_on(const struct trace *trace, unsigned count)
{
    while (count > 0 && resume(trace, PTRACE_SINGLESTEP))
        count--;
    return count == 0;
}

static void end_trace(struct trace *trace)
{
    assert_ok(ptrace(PTRACE_DETACH, trace->victim->pid, NULL, NULL));
    munmap((void *)trace->file, sizeof(*trace->file));
    close(trace->descriptor);
}

/* Reaps, creates, charges, transfers, forks and removes. */
static uint64_t job_do_everything(const struct job *job)
{
    (void)job;
    raise(SIGSTOP);

    cgm_group outer = cgm_create(cgm_find(cgm_root(), "kept"), "outer", 0);
    cgm_group inner = cgm_create(outer, "inner", 0);
    void *object = cgm_malloc(inner, 64 * KIB);

    test_require(object != NULL && cgm_charge(inner, (size_t)5 << 30) == 0);
    test_require(cgm_transfer(object, outer) == 0 && cgm_remove(inner) == 0);
    test_require(cgm_uncharge(inner, (size_t)5 << 30) == 0);

    pid_t child = fork();

    if (child == 0)
        _exit(0);
    test_require(waitpid(child, NULL, 0) == child);
    free(object);
    test_require(test_live(outer) == 0 && cgm_remove(outer) == 0);
    raise(SIGSTOP);
    return 0;
}

/* The victim will find a dead parent to reap, whose child lives on with its heap. */
static struct actor *start_victim(struct actor **heir)
{
    struct actor *victim = actor_join(NULL);
    struct actor *parent = actor_join(NULL);

    make_group(parent, "kept", CGM_UNLIMITED);
    assert_int_equal(ask(parent, job_create, .path = "kept/theirs"), 0);
    assert_true(ask(parent, job_hold, .path = "kept/theirs", .value = MIB));
    *heir = actor_fork(parent);
    ask(*heir, job_join);
    actor_kill(parent);
    return victim;
}

static struct actor *join_a_copy(void)
{
    char copy[PATH_MAX];

    snprintf(copy, sizeof(copy), "%s/copy", stage_directory);
    unlink(copy);
    copy_sparsely(ledger_path, copy);
    setenv("CGMALLOC_LEDGER", copy, 1);

    struct actor *successor = actor_join(NULL);

    setenv("CGMALLOC_LEDGER", ledger_path, 1);
    return successor;
}

static void a_kill_at_any_instruction_leaves_a_sound_ledger_and_no_charge(void **state)
{
    struct actor *heir;
    struct trace trace;
    unsigned change_count = 0;

    (void)state;
    for (begin_trace(&trace, start_victim(&heir), job_do_everything); step_to_next_change(&trace);
         change_count++) {
        struct actor *successor = join_a_copy();

        assert_nothing_left(successor);
        assert_int_equal(ask(successor, job_remove, .path = "kept"), 0);
        actor_exit(successor);
    }
    end_trace(&trace);
    assert_true(change_count > 200);
}

/*
 * Each newcomer finishes the victim's transaction, and the victim then goes on applying it. It
 * comes a varying while after the commit, to catch the victim between a check and a write.
 */
static void a_stop_in_any_transaction_blocks_nobody_and_repeats_nothing(void **state)
{
    struct actor *heir;
    struct actor *victim = start_victim(&heir);
    struct trace trace;
    unsigned change_count = 0;

    (void)state;
    for (begin_trace(&trace, victim, job_do_everything);
         step_to_next_change(&trace) && step_on(&trace, change_count * 7 % 101); change_count++) {
        struct actor *newcomer = actor_join("kept");

        assert_int_equal(ask(newcomer, job_create, .path = "kept/new"), 0);
        assert_true(ask(newcomer, job_hold, .path = "kept/new", .value = MIB));
        actor_exit(newcomer);
        usage_of(heir, "/");
        ask(heir, job_check);
    }
    end_trace(&trace);
    actor_answer(victim);
    actor_exit(victim);
    assert_true(change_count > 20);
    assert_int_equal(usage_of(heir, "/"), MIB);
    ask(heir, job_check);
}

static uint64_t job_set_up(const struct job *job)
{
    raise(SIGSTOP);
    return job_join(job);
}

static bool is_set_up(const struct trace *trace)
{
    return memcmp(trace->image.header, LEDGER_MAGIC, LEDGER_MAGIC_BYTES) == 0;
}

/* Stepping through the system calls that come first would take long, and they are repeatable. */
static unsigned count_stops_before_the_stores(void)
{
    struct actor *victim = actor_start();
    struct trace trace;
    unsigned count = 0;

    begin_trace(&trace, victim, job_set_up);
    for (; trace.image.header[offsetof(struct ledger_header, group_count)] == 0; count++) {
        assert_true(resume(&trace, PTRACE_SYSCALL));
        has_changed(&trace);
    }
    end_trace(&trace);
    actor_kill(victim);
    return count - 1;
}

static void whoever_comes_next_finishes_setting_up_a_new_file(void **state)
{
    unsigned first_stops = count_stops_before_the_stores();
    bool is_finished = false;
    unsigned stop = 0;

    (void)state;
    while (!is_finished) {
        struct actor *victim = actor_start();
        struct trace trace;

        unlink(ledger_path);
        begin_trace(&trace, victim, job_set_up);
        for (unsigned i = 0; i < first_stops; i++)
            assert_true(resume(&trace, PTRACE_SYSCALL));
        for (unsigned i = 0; i < stop; i++)
            assert_true(step_to_next_change(&trace));
        stop++;
        is_finished = is_set_up(&trace);

        struct actor *successor = join_a_copy();
        struct actor *newcomer = actor_join(NULL);

        assert_int_equal(ask(successor, job_get, .key = CGM_MAX), CGM_UNLIMITED);
        assert_nothing_left(successor);
        make_group(newcomer, "a", MIB);
        ask(newcomer, job_set, .key = CGM_MAX, .value = 2 * MIB);

        end_trace(&trace);
        actor_answer(victim);
        assert_int_equal(ask(victim, job_get, .key = CGM_MAX), 2 * MIB);
        assert_int_equal(ask(victim, job_get, .path = "a", .key = CGM_MAX), MIB);
        ask(victim, job_check);
        actor_exit(victim);
        actor_exit(newcomer);
        actor_exit(successor);
    }
    assert_true(stop > 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        stage_test(a_kill_at_any_instruction_leaves_a_sound_ledger_and_no_charge),
        stage_test(a_stop_in_any_transaction_blocks_nobody_and_repeats_nothing),
        stage_test(whoever_comes_next_finishes_setting_up_a_new_file),
    };
    cpu_set_t cpus;

    /* A step is far cheaper when it wakes no other CPU. */
    CPU_ZERO(&cpus);
    CPU_SET((size_t)sched_getcpu(), &cpus);
    sched_setaffinity(0, sizeof(cpus), &cpus);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
