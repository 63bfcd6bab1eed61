#include "cli/run/tree.h"

#include "cli/common/groups.h"
#include "cli/common/numbers.h"
#include "cli/run/machine.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

/* Bounds a walk towards the root, in case a scan caught reused pids in a cycle. */
#define GENERATIONS_MAX 4096

#define LIST_MS 25 /* A process gets its pid a moment before it is listed. */

#define READ_MS 1
#define READ_TRIES 2

/* Every process on the machine, by pid. */
static struct buffer table;
static struct process *first;
static struct process *end;

/* The descendants lie in this part of it, so an idle run need not pass all the others. */
static struct process *kin_first;
static struct process *kin_end;

/* One that has run may have forked after our last list, and never run again to make us look. */
static bool may_have_forked;

static void (*report_end)(struct process *);
static pid_t own_pid;
static pid_t disowned_pid;
static pid_t former_pid; /* Ours before tree_follow_orphans, else 0. */

static int compare_pid(const void *pid, const void *process)
{
    return *(const pid_t *)pid - ((const struct process *)process)->entry.pid;
}

static struct process *look_up(pid_t pid)
{
    if (first == end)
        return NULL;
    return bsearch(&pid, first, (size_t)(end - first), sizeof(*first), compare_pid);
}

struct process *tree_find(pid_t pid)
{
    struct process *process = look_up(pid);

    if (process != NULL && process->stat.thread_id == 0 && process->kinship == KINSHIP_STRANGER)
        proc_read_stat(pid, &process->stat);
    return process;
}

struct process *tree_next(struct process *previous)
{
    for (struct process *each = previous != NULL ? previous + 1 : kin_first; each < kin_end; each++)
        if (each->kinship == KINSHIP_DESCENDANT && !each->is_killed)
            return each;
    return NULL;
}

struct process *tree_parent(const struct process *process)
{
    struct process *parent = tree_find(process->stat.parent_pid);

    /* One that is younger than its child has only got the parent's pid. */
    if (parent == NULL || parent->kinship == KINSHIP_ENDED ||
        parent->stat.start_ticks > process->stat.start_ticks)
        return NULL;
    return parent;
}

struct process *tree_supervisor(const struct process *process)
{
    struct process *ancestor = tree_parent(process);

    for (int i = 0; ancestor != NULL && ancestor->member.supervised == 0; i++)
        ancestor = i < GENERATIONS_MAX ? tree_parent(ancestor) : NULL;
    return ancestor;
}

bool tree_is_in_nested_run(const struct process *process)
{
    const struct process *supervisor = tree_supervisor(process);

    return supervisor != NULL && supervisor->kinship == KINSHIP_DESCENDANT;
}

uint64_t tree_size_of(const struct process *process)
{
    return greater(process->sample.total_bytes, process->member.charged);
}

static uint64_t cpu_ns_of(pid_t pid)
{
    struct timespec used;
    clockid_t clock;

    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
        return UINT64_MAX;
    return (uint64_t)used.tv_sec * 1000000000 + (uint64_t)used.tv_nsec;
}

/* The clock of a process that is running moves only at the kernel's next tick. */
static bool has_run(const struct process *process, uint64_t cpu_ns)
{
    return cpu_ns != process->cpu_ns || cpu_ns == UINT64_MAX || process->stat.state == 'R';
}

bool tree_has_run(void)
{
    for (struct process *each = kin_first; each != kin_end; each++)
        if (each->kinship == KINSHIP_DESCENDANT && has_run(each, cpu_ns_of(each->entry.pid)))
            return true;
    return may_have_forked;
}

/* The two files must tell of one moment, so we try again if we lost the processor between them. */
static bool read_both(struct process *process)
{
    struct proc_stat stat;

    for (int tries = 0; tries < READ_TRIES; tries++) {
        uint64_t started_ms = machine_now_ms();

        if (!proc_read_stat(process->entry.pid, &stat) ||
            stat.start_ticks != process->stat.start_ticks)
            return false;
        process->stat = stat;
        process->status = proc_read_status(stat.thread_id);
        if (machine_now_ms() - started_ms <= READ_MS)
            break;
    }
    return true;
}

static void refresh(struct process *process, bool even_if_idle)
{
    uint64_t cpu_ns = cpu_ns_of(process->entry.pid);
    unsigned error_count = proc_error_count();

    if (has_run(process, cpu_ns))
        may_have_forked = true;
    else if (!even_if_idle)
        return;
    if (read_both(process)) {
        process->cpu_ns = cpu_ns;
    } else if (proc_error_count() == error_count) {
        process->kinship = KINSHIP_ENDED;
        report_end(process);
    }
}

/* Rebuilds the table from /proc's list. On failure, the old one stands. */
static void list_processes(enum kinship of_new)
{
    static struct buffer entries;
    static struct buffer spare;

    if (!proc_list(&entries))
        return;
    spare.used_bytes = 0;
    for (size_t i = 0; i < entries.used_bytes / sizeof(struct proc_entry); i++) {
        struct process now = {.entry = ((struct proc_entry *)entries.data)[i], .kinship = of_new};
        const struct process *known = look_up(now.entry.pid);

        if (known != NULL &&
            (known->kinship == KINSHIP_DESCENDANT ||
             (known->kinship == KINSHIP_STRANGER && known->entry.inode == now.entry.inode)))
            now = *known;
        else if (of_new == KINSHIP_UNKNOWN && !proc_read_stat(now.entry.pid, &now.stat))
            continue;
        if (buffer_append(&spare, &now, sizeof(now)) == NULL)
            return;
    }

    struct buffer old = table;
    struct process *old_end = end;

    table = spare;
    spare = old;
    first = table.data;
    end = first + table.used_bytes / sizeof(*first);
    for (struct process *each = old.data; each != old_end; each++)
        if (each->kinship == KINSHIP_DESCENDANT && look_up(each->entry.pid) == NULL)
            report_end(each);
}

/* A list is half the cost of a sample, and can have no news until the kernel gives out a pid. */
static bool may_have_newcomer(void)
{
    static char known[16];
    static uint64_t listed_ms;
    char last[sizeof(known)] = "";

    if (proc_read(0, "sys/kernel/ns_last_pid", last, sizeof(last)) != 0 &&
        strcmp(last, known) == 0 && machine_now_ms() - listed_ms < LIST_MS)
        return false;
    memcpy(known, last, sizeof(known));
    listed_ms = machine_now_ms();
    return true;
}

void tree_disown(pid_t pid)
{
    disowned_pid = pid;
}

void tree_follow_orphans(void)
{
    former_pid = own_pid;
    own_pid = getpid();
}

/* They go to the process that adopts us too. Only their environment tells them from others. */
static bool is_our_orphan(const struct process *process)
{
    pid_t parent = process->stat.parent_pid;
    const char *ours = getenv("CGMALLOC_RUN");
    const char *theirs = former_pid != 0 && (parent == former_pid || parent == getppid())
                             ? proc_variable(process->entry.pid, "CGMALLOC_RUN")
                             : NULL;

    return ours != NULL && theirs != NULL && strcmp(ours, theirs) == 0;
}

/* Returns true if it learned something. */
static bool find_kinship(struct process *process)
{
    const struct process *parent = tree_parent(process);

    if (process->stat.parent_pid == own_pid)
        process->kinship =
            process->entry.pid == disowned_pid ? KINSHIP_STRANGER : KINSHIP_DESCENDANT;
    else if (is_our_orphan(process))
        process->kinship = KINSHIP_DESCENDANT;
    else if (process->stat.parent_pid == 0 || process->entry.pid == own_pid)
        process->kinship = KINSHIP_STRANGER;
    else if (parent != NULL)
        process->kinship = parent->kinship;
    if (process->kinship == KINSHIP_DESCENDANT)
        refresh(process, true);
    return process->kinship != KINSHIP_UNKNOWN;
}

/* A member in a sandbox knows only its pid in there. */
static struct process *find_member(const cgm_member *member)
{
    if (proc_shares_pids(member))
        return tree_find(member->pid);
    FOR_EACH_DESCENDANT (each)
        if (each->status.inner_pid == member->pid &&
            proc_namespace(each->entry.pid) == member->pid_namespace)
            return each;
    return NULL;
}

static void link_processes(void)
{
    cgm_member member;

    kin_first = kin_end = NULL;
    for (struct process *each = first; each != end; each++) {
        if (each->kinship == KINSHIP_DESCENDANT) {
            kin_first = kin_first != NULL ? kin_first : each;
            kin_end = each + 1;
        }
        each->member = (cgm_member){0};
        each->has_children = each->has_forks = false;
    }
    FOR_EACH_MEMBER (member, cgm_root()) {
        struct process *process = find_member(&member);

        if (process != NULL)
            groups_keep_main_member(&process->member, &member);
    }
    FOR_EACH_DESCENDANT (each) {
        struct process *parent = tree_parent(each);

        if (parent != NULL) {
            parent->has_children = true;
            parent->has_forks |= each->stat.is_forked;
        }
    }
}

void tree_init(void (*on_end)(struct process *))
{
    report_end = on_end;
    own_pid = getpid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    /* Reading them all would take milliseconds, in which a job could run away. */
    list_processes(KINSHIP_STRANGER);
    link_processes();
}

bool tree_update(bool reads_all)
{
    bool had_run = may_have_forked;

    may_have_forked = false;
    for (struct process *each = first; each != end; each++)
        if (each->kinship == KINSHIP_DESCENDANT)
            refresh(each, reads_all);
    if (!reads_all && !had_run && !may_have_forked)
        return false;

    /* Once all have come to rest, there will be no later list to make up for this one. */
    if (may_have_newcomer() || reads_all || !may_have_forked)
        list_processes(KINSHIP_UNKNOWN);

    /* One pass is enough until pids wrap around and a child is listed before its parent. */
    for (bool learned = true; learned;) {
        learned = false;
        for (struct process *each = first; each != end; each++)
            if (each->kinship == KINSHIP_UNKNOWN)
                learned |= find_kinship(each);
    }
    link_processes();

    /*
     * It may have grown between our reading and its request, which is judged by its size. And one
     * gets a new parent without running.
     */
    FOR_EACH_DESCENDANT (each)
        if (each->member.request == CGM_REQUEST_ASKED || tree_parent(each) == NULL)
            refresh(each, true);
    return true;
}

bool tree_signal(const struct process *process, int number)
{
    if (number == SIGCONT) /* It must be quick, and does no harm elsewhere. */
        return kill(process->entry.pid, number) == 0;
    return proc_signal(process->entry.pid, process->stat.start_ticks, number);
}
