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

static bool guard(struct process *process)
{
    struct pace *pace = &process->pace;

    pace->has_pipe = pace->has_pipe || open_pipe(pace->pipe, process->entry.pid);
    return pace->has_pipe;
}

/* su and script stop when their child does, and expect a shell to continue them. */
static void visit_ancestors(const struct process *process, void (*visit)(struct process *))
{
    struct process *parent = tree_parent(process);

    for (int depth = 0;
         depth < DEPTH_MAX && parent != NULL && parent->kinship == KINSHIP_DESCENDANT; depth++) {
        visit(parent);
        parent = tree_parent(parent);
    }
}

static void guard_if_running(struct process *process)
{
    if (process->stat.state != 'T')
        guard(process);
}

static void continue_if_guarded(struct process *process)
{
    if (process->pace.has_pipe && !process->pace.is_paused)
        tree_signal(process, SIGCONT);
}

void pause_begin(struct process *process)
{
    struct pace *pace = &process->pace;

    if (process->stat.state == 'T' || process->stat.state == 't')
        return;
    if (!pace->is_paused) {
        pace->is_paused = guard(process);
        visit_ancestors(process, guard_if_running);
    }
    if (!pace->is_paused || !tree_signal(process, SIGSTOP)) {
        say_cannot_pause(process);
        pause_end(process);
    }
}

void pause_end(struct process *process)
{
    if (!process->pace.is_paused)
        return;
    process->pace.is_paused = false;
    continue_if_guarded(process);
    visit_ancestors(process, continue_if_guarded);
}

void pause_forget(struct process *process)
{
    pause_end(process);
    if (process->pace.has_pipe) {
        close(process->pace.pipe[0]);
        close(process->pace.pipe[1]);
    }
    process->pace.has_pipe = false;
}
