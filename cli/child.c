#include "cli/child.h"

#include "cli/message.h"
#include "cli/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static _Noreturn void execute(char *const *command, pid_t parent)
{
    /* SIGKILL is the one fatal signal that we cannot catch and pass on. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(STATUS_RUN_FAILED);

    execvp(command[0], command);
    int error = errno;
    bool several_words = error == ENOENT && command[1] == NULL && strchr(command[0], ' ') != NULL;
    say("cannot run '%s': %s%s", command[0], strerror(error),
        several_words ? "; for a shell command, write: sh -c '...'" : "");
    _exit(error == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_EXECUTE);
}

/* When the command closes a pipe, the other end should notice, so we must not hold it too. */
static void release_input_and_output(void)
{
    int null = open("/dev/null", O_RDWR);

    if (null < 0)
        return;
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    if (null > STDERR_FILENO)
        close(null);
}

struct child child_start(char *const *command)
{
    sigset_t all;
    sigset_t inherited_mask;
    pid_t parent = getpid();

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &inherited_mask);
    /* With SIGCHLD ignored, the kernel would discard the exit status. */
    sighandler_t inherited_handler = signal(SIGCHLD, SIG_DFL);

    pid_t pid = fork();
    if (pid < 0)
        fail("cannot start a process: %s", strerror(errno));
    if (pid == 0) {
        signal(SIGCHLD, inherited_handler);
        sigprocmask(SIG_SETMASK, &inherited_mask, NULL);
        execute(command, parent);
    }
    release_input_and_output();
    return (struct child){.pid = pid};
}

/* Orphaned descendants become our children, so this reaps those too. */
static void reap(struct child *child)
{
    int status = 0;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
        if (pid != child->pid || child->ended)
            continue;
        child->stopped = WIFSTOPPED(status);
        child->ended = WIFEXITED(status) || WIFSIGNALED(status);
        child->wait_status = status;
    }
}

/* The terminal signals a whole process group, except that a hang-up goes to the session leader. */
static bool came_to_whole_group(const siginfo_t *info)
{
    int number = info->si_signo;

    if (info->si_code != SI_KERNEL)
        return false;
    if (number == SIGHUP || number == SIGCONT)
        return getsid(0) != getpid();
    return number == SIGINT || number == SIGQUIT || number == SIGWINCH || signal_is_stop(number);
}

static void forward(const struct child *child, const siginfo_t *info)
{
    bool has_sender = info->si_code <= SI_USER && info->si_code != SI_TIMER;

    /* Our own is a SIGPIPE from stderr. The command's went to its parent or to its whole group. */
    if (has_sender && (info->si_pid == getpid() || info->si_pid == child->pid))
        return;
    if (came_to_whole_group(info) && getpgid(child->pid) == getpgrp())
        return;

    /* Until we reap the command, its pid cannot be reused. */
    if (info->si_code == SI_QUEUE)
        sigqueue(child->pid, info->si_signo, info->si_value);
    else
        kill(child->pid, info->si_signo);
}

void child_wait(struct child *child, int timeout_ms)
{
    struct timespec timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000000L};
    siginfo_t info;
    sigset_t all;

    sigfillset(&all);
    int number = sigtimedwait(&all, &info, &timeout);
    if (number < 0)
        return;

    if (number != SIGCHLD)
        forward(child, &info);
    if (signal_is_stop(number) || number == SIGCONT)
        child->stop_request = number == SIGCONT ? 0 : number;
    reap(child);

    /*
     * Stop after the command, so that it can restore the terminal before the shell takes it.
     * If it was stopped without us, keep running: nobody would know to continue us.
     */
    if (child->stopped && child->stop_request != 0) {
        signal_obey(child->stop_request);
        child->stop_request = 0;
    }
}

int child_pass_on_status(const struct child *child)
{
    if (WIFEXITED(child->wait_status))
        return WEXITSTATUS(child->wait_status);

    /* A shell ends a loop at Ctrl-C only if its child died of it. Our core would hide theirs. */
    prctl(PR_SET_DUMPABLE, 0);
    signal_obey(WTERMSIG(child->wait_status));
    return 128 + WTERMSIG(child->wait_status);
}
