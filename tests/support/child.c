/* child.c: runs part of a test in a process that may crash, hang or exit. */
#include "tests/support/test.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define ARGUMENTS_MAX 64

static const char *const emulator[] = {CGM_TEST_EMULATOR NULL};

bool test_is_emulated(void)
{
    return emulator[0] != NULL;
}

/* Left as it is, cmocka would catch the child's failure and run the remaining tests in it. */
static void detach_from_cmocka(void)
{
    static const int caught[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};

    for (size_t i = 0; i < ARRAY_COUNT(caught); i++)
        (void)signal(caught[i], SIG_DFL);
    setenv("CMOCKA_TEST_ABORT", "1", 1);
}

static time_t now_s(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec;
}

/* Leaves the child unreaped, so that its id still names its process group and no other. */
static bool ends_within(pid_t pid, unsigned timeout_s)
{
    const struct timespec pause = {.tv_nsec = 1000000};
    time_t deadline_s = now_s() + timeout_s;

    while (now_s() <= deadline_s) {
        siginfo_t info = {0};

        test_require(waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0);
        if (info.si_pid == pid)
            return true;
        nanosleep(&pause, NULL);
    }
    return false;
}

void test_run_child(struct test_child *child, void (*run)(void *), void *arg, unsigned timeout_s)
{
    /* Unlike a pipe, a file never makes the child wait for us. */
    int errors = memfd_create("stderr", MFD_CLOEXEC);
    int status = 0;

    test_require(errors >= 0);
    (void)fflush(NULL);
    pid_t pid = fork();
    test_require(pid >= 0);
    if (pid == 0) {
        setpgid(0, 0);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        dup2(errors, STDERR_FILENO);
        close(errors);
        detach_from_cmocka();
        run(arg);
        _exit(0);
    }
    setpgid(pid, pid);

    *child = (struct test_child){.timed_out = !ends_within(pid, timeout_s)};
    kill(-pid, SIGKILL);
    kill(pid, SIGKILL);
    test_require(waitpid(pid, &status, 0) == pid);
    child->exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    child->signal_number = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    test_require(pread(errors, child->errors, sizeof(child->errors) - 1, 0) >= 0);
    close(errors);
}

struct program {
    const char *const *arguments;
    const char *const *environment;
};

static void exec_program(void *arg)
{
    const struct program *program = arg;
    const char *words[ARRAY_COUNT(emulator) + ARGUMENTS_MAX] = {0};
    size_t count = 0;

    for (const char *const *word = emulator; *word != NULL; word++)
        words[count++] = *word;
    for (const char *const *word = program->arguments; *word != NULL; word++) {
        test_require(count + 1 < ARRAY_COUNT(words));
        words[count++] = *word;
    }
    for (const char *const *entry = program->environment; entry != NULL && *entry != NULL; entry++)
        test_require(putenv((char *)*entry) == 0);

    test_require(count > 0);
    execvp(words[0], (char *const *)words);
    perror(words[0]);
    _exit(127);
}

void test_run_program(struct test_child *child, const char *const *arguments,
                      const char *const *environment)
{
    struct program program = {arguments, environment};

    test_run_child(child, exec_program, &program, TEST_CHILD_TIMEOUT_S);
}

void test_run_self(struct test_child *child, const char *mode, const char *const *environment)
{
    char path[PATH_MAX] = "";

    test_require(readlink("/proc/self/exe", path, sizeof(path) - 1) > 0);
    test_run_program(child, (const char *const[]){path, mode, NULL}, environment);
}

void test_assert_ended(const struct test_child *child, int exit_status, int signal_number,
                       const char *file, int line)
{
    if (!child->timed_out && child->exit_status == exit_status &&
        child->signal_number == signal_number)
        return;
    print_error("The child %s with status %d and signal %d, not %d and %d. Its stderr:\n%s\n",
                child->timed_out ? "timed out" : "ended", child->exit_status, child->signal_number,
                exit_status, signal_number, child->errors);
    _fail(file, line);
}

void test_assert_passes(void (*run)(void *), void *arg, const char *file, int line)
{
    struct test_child child;

    test_run_child(&child, run, arg, TEST_CHILD_TIMEOUT_S);
    test_assert_ended(&child, 0, 0, file, line);
}
