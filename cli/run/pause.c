#include "cli/run/pause.h"

#include "cli/run/anchor.h"
#include "cli/run/tether.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static bool guard(struct process *process)
{
    struct pace *pace = &process->pace;

    pace->has_pipe = pace->has_pipe || tether_open(pace->pipe, process->entry.pid, SIGCONT);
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

static void suspect_if_guarded(struct process *process)
{
    process->pace.may_follow = process->pace.has_pipe;
}

bool pause_begin(struct process *process)
{
    struct pace *pace = &process->pace;

    if (process->stat.state == 'T' || process->stat.state == 't')
        return true;
    anchor_drop();
    if (!pace->is_paused) {
        pace->is_paused = guard(process);
        visit_ancestors(process, guard_if_running);
    }
    if (pace->is_paused && tree_signal(process, SIGSTOP))
        return true;

    int error = errno;

    pause_end(process);
    errno = error;
    return false;
}

void pause_end(struct process *process)
{
    if (!process->pace.is_paused)
        return;
    process->pace.is_paused = false;
    process->stat.state = 'R'; /* Or it would be taken to be stopped until it has had a turn. */
    tree_signal(process, SIGCONT);
    visit_ancestors(process, suspect_if_guarded);
}

/* One may stop long after its child was continued. Only once it sleeps is it sure not to. */
void pause_continue_ancestors(void)
{
    FOR_EACH_DESCENDANT (each) {
        struct proc_stat now;

        each->pace.may_follow = each->pace.may_follow && !each->pace.is_paused &&
                                proc_read_stat(each->entry.pid, &now) && now.state != 'S';
        if (each->pace.may_follow && now.state == 'T') {
            each->pace.may_follow = false; /* A later stop may be the user's. */
            tree_signal(each, SIGCONT);
            visit_ancestors(each, suspect_if_guarded);
        }
    }
}

void pause_signal_continued(int number, pid_t command_pid)
{
    FOR_EACH_DESCENDANT (each)
        if (each->pace.has_pipe && !each->pace.is_paused && each->entry.pid != command_pid &&
            each->stat.process_group == getpgrp())
            tree_signal(each, number);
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

static bool ends_in_sh(const char *name)
{
    size_t length = strlen(name);

    return length >= 2 && strcmp(name + length - 2, "sh") == 0;
}

/* A script that is started by its first line bears its own name, and not the shell's. */
static bool is_shell(const struct process *process)
{
    char path[32];
    char program[PATH_MAX] = "";

    snprintf(path, sizeof(path), "/proc/%d/exe", process->entry.pid);
    return ends_in_sh(process->stat.name) ||
           (readlink(path, program, sizeof(program) - 1) > 0 && ends_in_sh(program));
}

bool pause_would_be_noticed(const struct process *job)
{
    const struct process *parent = tree_parent(job);

    return parent != NULL && parent->kinship == KINSHIP_DESCENDANT &&
           job->stat.process_group != parent->stat.process_group &&
           job->stat.session == parent->stat.session && is_shell(parent);
}
