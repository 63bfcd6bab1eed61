#include "tests/accounting/ledger/actor.h"

#include "accounting/ledger/ledger.h"
#include "accounting/shared/file_lock.h"
#include "tests/accounting/ledger/jobs.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

#define ACTORS_MAX 128
#define PATIENCE_S 120
#define LIFETIME_S 280 /* Should the test itself be killed. */

char stage_directory[PATH_MAX / 2];
char ledger_path[PATH_MAX];

static struct actor *actors;
static int errors = -1;
static off_t errors_seen;

int stage_set_up(void **state)
{
    const char *base = getenv("TMPDIR");

    (void)state;
    actors = mmap(NULL, ACTORS_MAX * sizeof(*actors), PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    errors = memfd_create("stderr", MFD_CLOEXEC);
    errors_seen = 0;
    snprintf(stage_directory, sizeof(stage_directory), "%s/cgmalloc-XXXXXX",
             base != NULL && base[0] == '/' ? base : "/tmp");
    /* Orphans come to us, so that an actor's id stays its own until we wait for it. */
    if (actors == MAP_FAILED || errors < 0 || mkdtemp(stage_directory) == NULL ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) != 0)
        return -1;
    snprintf(ledger_path, sizeof(ledger_path), "%s/ledger", stage_directory);
    unsetenv("CGMALLOC_GROUP");
    unsetenv("CGMALLOC_MAX");
    return setenv("CGMALLOC_LEDGER", ledger_path, 1) |
           setenv("XDG_RUNTIME_DIR", stage_directory, 1);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int stage_tear_down(void **state)
{
    (void)state;
    for (struct actor *actor = actors; actor < actors + ACTORS_MAX; actor++) {
        if (actor->pid > 0)
            kill(actor->pid, SIGKILL);
    }
    while (wait(NULL) > 0)
        continue;
    fputs(stage_errors(), stderr);
    close(errors);
    munmap(actors, ACTORS_MAX * sizeof(*actors));
    return nftw(stage_directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *stage_errors(void)
{
    static char text[4096];
    ssize_t length = pread(errors, text, sizeof(text) - 1, errors_seen);

    test_require(length >= 0);
    text[length] = '\0';
    errors_seen += length;
    return text;
}

static _Noreturn void serve(struct actor *actor)
{
    alarm(LIFETIME_S);
    for (;;) {
        while (sem_wait(&actor->asked) != 0)
            continue;
        actor->answer = actor->job.run(&actor->job);
        actor->member = ledger_is_shared() ? ledger.self : 0;
        sem_post(&actor->answered);
    }
}

static struct actor *cast(struct actor *parent)
{
    struct actor *actor = actors;

    while (actor->pid != 0)
        test_require(++actor < actors + ACTORS_MAX);
    actor->parent = parent;
    actor->member = 0;
    test_require(sem_init(&actor->asked, 1, 0) == 0 && sem_init(&actor->answered, 1, 0) == 0);
    return actor;
}

struct actor *actor_start(void)
{
    static const int caught_by_cmocka[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
    struct actor *actor = cast(NULL);

    fflush(NULL);
    pid_t pid = fork();

    test_require(pid >= 0);
    if (pid == 0) {
        for (size_t i = 0; i < ARRAY_COUNT(caught_by_cmocka); i++)
            signal(caught_by_cmocka[i], SIG_DFL);
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        dup2(errors, STDERR_FILENO);
        serve(actor);
    }
    actor->pid = pid;
    return actor;
}

struct actor *actor_join(const char *home)
{
    setenv("CGMALLOC_GROUP", home != NULL ? home : "", 1);
    struct actor *actor = actor_start();

    unsetenv("CGMALLOC_GROUP");
    ask(actor, job_join);
    return actor;
}

static uint64_t become_parent(pid_t pid, const struct job *job)
{
    test_require(pid >= 0);
    if (pid == 0)
        serve(&actors[job->value]);
    return (uint64_t)pid;
}

static uint64_t job_fork(const struct job *job)
{
    const struct job copy = *job; /* The parent's next job may replace it under the child. */

    return become_parent(fork(), &copy);
}

static uint64_t job_clone(const struct job *job)
{
    const struct job copy = *job;

    return become_parent((pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0), &copy);
}

static struct actor *child_of(struct actor *parent, uint64_t (*make)(const struct job *))
{
    struct actor *child = cast(parent);

    child->pid = (pid_t)ask(parent, make, .value = (uint64_t)(child - actors));
    return child;
}

struct actor *actor_fork(struct actor *parent)
{
    return child_of(parent, job_fork);
}

struct actor *actor_clone(struct actor *parent)
{
    return child_of(parent, job_clone);
}

struct actor *actor_tell(struct actor *actor, struct job job)
{
    actor->job = job;
    sem_post(&actor->asked);
    return actor;
}

static bool has_died(const struct actor *actor)
{
    siginfo_t info = {0};

    return waitid(P_PID, (id_t)actor->pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           info.si_pid != 0 && info.si_code != CLD_TRAPPED;
}

uint64_t actor_answer(struct actor *actor)
{
    struct timespec deadline;

    clock_gettime(CLOCK_REALTIME, &deadline);
    for (int waited_s = 0; waited_s < PATIENCE_S; waited_s++) {
        deadline.tv_sec++;
        if (sem_timedwait(&actor->answered, &deadline) == 0)
            return actor->answer;
        if (has_died(actor))
            fail_msg("an actor died: %s", stage_errors());
    }
    fail_msg("an actor hangs: %s", stage_errors());
    return 0;
}

static uint64_t job_wait(const struct job *job)
{
    pid_t pid = (pid_t)job->value;
    int status = 0;

    for (int waited_us = 0; waitpid(pid, &status, WNOHANG) != pid; waited_us += 200) {
        if (waited_us > PATIENCE_S / 2 * 1000000)
            kill(pid, SIGKILL);
        usleep(200);
    }
    return (uint64_t)(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

/*
 * Whoever is reading a process's files in /proc keeps its memory, and so its lock, past its end.
 * This gives up in time, because a clone or a later member may rightly hold that lock.
 */
static void await_unlock(uint32_t member)
{
    int file = member == 0 ? -1 : open(ledger_path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (file < 0)
        return;

    int locks = member_locks_locate(file);

    for (int waited_ms = 0; waited_ms < 1000 && members_are_locked(locks, member, 1); waited_ms++)
        usleep(1000);
    member_locks_close(locks, file);
}

int actor_wait(struct actor *actor)
{
    struct job job = {.value = (uint64_t)actor->pid};
    uint64_t status =
        actor->parent != NULL ? ask(actor->parent, job_wait, .value = job.value) : job_wait(&job);

    await_unlock(actor->member);
    actor->pid = 0;
    for (struct actor *child = actors; child < actors + ACTORS_MAX; child++) {
        if (child->parent == actor)
            child->parent = NULL;
    }
    return (int)status;
}

static uint64_t job_exit(const struct job *job)
{
    (void)job;
    _exit(0);
}

void actor_exit(struct actor *actor)
{
    tell(actor, job_exit);
    assert_int_equal(actor_wait(actor), 0);
}

void actor_kill(struct actor *actor)
{
    test_require(actor->pid > 0 && kill(actor->pid, SIGKILL) == 0);
    assert_int_equal(actor_wait(actor), 128 + SIGKILL);
}

void assert_gives_up(struct actor *actor, const char *cause)
{
    int status = actor_wait(actor);
    const char *text = stage_errors();

    assert_contains(text, cause);
    assert_int_equal(strncmp(text, "cgmalloc: ", strlen("cgmalloc: ")), 0);
    assert_string_equal(strchr(text, '\n'), "\n");
    assert_int_equal(status, STATUS_CANNOT_RUN);
}
