#include "cli/run/pause.h"

#include "cli/common/message.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static bool signal_on_close(int descriptor, pid_t pid)
{
    return fcntl(descriptor, F_SETOWN, pid) == 0 && fcntl(descriptor, F_SETSIG, SIGCONT) == 0 &&
           fcntl(descriptor, F_SETFL, O_ASYNC) == 0;
}

static bool open_pipe(int *ends, pid_t pid)
{
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    fcntl(ends[0], F_SETPIPE_SZ, 1); /* A user's pipes have a quota of pages. */

    /* Sampling needs a free descriptor, and comes first. */
    int spare = dup(ends[0]);
    if (spare >= 0 && close(spare) == 0 && signal_on_close(ends[0], pid) &&
        signal_on_close(ends[1], pid))
        return true;

    int error = errno;
    close(ends[0]);
    close(ends[1]);
    errno = error;
    return false;
}

static void say_cannot_pause(const struct process *process)
{
    static bool has_said;

    if (errno != ESRCH && !has_said) {
        say("cannot pause %s (pid %d): %s", process->stat.name, process->entry.pid,
            strerror(errno));
        has_said = true;
    }
}

void pause_begin(struct process *process)
{
    const struct process *parent = tree_parent(process);
    struct pace *pace = &process->pace;

    if (process->stat.state == 'T' || process->stat.state == 't')
        return;
    if (!pace->is_paused) {
        pace->is_paused = open_pipe(pace->pipe, process->entry.pid);
        pace->running_parent = parent != NULL && parent->stat.state != 'T' ? parent->entry.pid : 0;
    }
    if (!pace->is_paused || !tree_signal(process, SIGSTOP)) {
        say_cannot_pause(process);
        pause_end(process);
    }
}

void pause_end(struct process *process)
{
    struct pace *pace = &process->pace;

    if (!pace->is_paused)
        return;
    pace->is_paused = false;
    close(pace->pipe[0]);
    close(pace->pipe[1]);
    tree_signal(process, SIGCONT); /* In case the kernel is only an imitation of Linux. */

    /* su and script stop when their child does, and expect a shell to continue them. */
    const struct process *parent = tree_find(pace->running_parent);
    if (parent != NULL && parent->kinship == KINSHIP_DESCENDANT && parent->stat.state == 'T' &&
        !parent->pace.is_paused)
        tree_signal(parent, SIGCONT);
}
