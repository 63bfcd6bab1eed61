#include "cli/run/sampler.h"

#include "cli/common/numbers.h"

#include <linux/kcmp.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A process with under 1/4 of the worst offender's unmanaged memory is not the cause. */
#define OFFENDER_DIVISOR 4

/* The library counts records for its large objects, but never touches them. */
#define RECORDS_DIVISOR 160

/* Less shared memory than this is our own ledger, and not worth a walk of the page tables. */
#define SHARED_MIN_BYTES MIB

static bool counts_everything;
static uint64_t machine_baseline_bytes = UINT64_MAX;

/* How far the whole machine's anonymous memory is above its lowest since the run began. */
static uint64_t machine_growth_bytes(void)
{
    char text[8192];

    proc_read(0, "meminfo", text, sizeof(text));
    uint64_t bytes = proc_size(text, "\nAnonPages:");
    machine_baseline_bytes = lesser(machine_baseline_bytes, bytes);
    return bytes - machine_baseline_bytes;
}

void sampler_init(bool ignores_malloc)
{
    counts_everything = ignores_malloc;
    machine_growth_bytes();
}

static uint64_t whole_bytes(const struct process *process)
{
    return process->status.anonymous_bytes + process->status.shared_bytes;
}

/* Between vfork and exec, a child shows its parent's memory as its own. */
static bool borrows_memory(const struct process *process)
{
    long order = syscall(SYS_kcmp, process->entry.pid, process->stat.parent_pid, KCMP_VM, 0, 0);
    const struct process *parent = tree_parent(process);

    if (order >= 0)
        return order == 0;
    /* Containers often forbid kcmp. A true fork starts without its parent's file pages. */
    return parent != NULL && whole_bytes(parent) == whole_bytes(process) &&
           parent->status.code_bytes == process->status.code_bytes;
}

/* Until it is measured, memory that may be another process's is taken to be. */
static void carry_corrections(struct process *process)
{
    struct sample *sample = &process->sample;

    if (sample->was_forked && !process->stat.is_forked)
        *sample = (struct sample){0};
    if (!sample->is_known && process->stat.is_forked)
        sample->others_bytes = process->status.anonymous_bytes;
    sample->others_bytes =
        sub_or_zero(sample->others_bytes + process->status.shared_bytes, sample->shared_bytes);
    sample->shared_bytes = process->status.shared_bytes;
    sample->data_file_bytes = greater(sample->data_file_bytes, process->status.data_file_bytes);
    sample->was_forked = process->stat.is_forked;
    sample->is_known = true;
}

/*
 * gVisor gives a process one total, with files and shared pages counted whole. But its machine
 * is only the sandbox, so the tree cannot hold more than the machine has gained.
 */
static void correct_lumped_totals(void)
{
    uint64_t all_bytes = 0;

    FOR_EACH_DESCENDANT (each)
        all_bytes += each->status.is_lumped ? whole_bytes(each) : 0;
    if (all_bytes == 0)
        return;

    uint64_t excess_bytes = sub_or_zero(all_bytes, machine_growth_bytes());
    FOR_EACH_DESCENDANT (each)
        each->sample.void_bytes = share_of(excess_bytes, whole_bytes(each), all_bytes);
}

static bool is_in_nested_run(const struct process *process)
{
    const struct process *supervisor = tree_supervisor(process);

    return supervisor != NULL && supervisor->kinship == KINSHIP_DESCENDANT;
}

/* The kernel's high-water mark shows a burst that came and went between two samples. */
static uint64_t take_burst_bytes(struct process *process)
{
    struct sample *sample = &process->sample;
    uint64_t mark_bytes = sub_or_zero(process->status.high_water_bytes, sample->data_file_bytes);

    sample->is_growing = process->status.high_water_bytes > sample->high_water_bytes;
    sample->high_water_bytes = process->status.high_water_bytes;
    if (!sample->is_growing)
        return 0;
    sample->peak_bytes = greater(sample->peak_bytes, mark_bytes);
    return sub_or_zero(mark_bytes,
                       sample->others_bytes + sample->void_bytes + process->status.code_bytes);
}

struct usage sampler_add_up(void)
{
    struct usage usage = {0};
    uint64_t resident_bytes = 0;
    uint64_t steady_bytes = 0; /* Held at both this sample and the last. */
    uint64_t burst_bytes = 0;
    uint64_t counted_bytes = 0;
    uint64_t largest_bytes = 0;

    correct_lumped_totals();
    FOR_EACH_DESCENDANT (each) {
        const cgm_member member = counts_everything ? (cgm_member){0} : each->member;
        struct sample *sample = &each->sample;

        carry_corrections(each);
        uint64_t alone_bytes = sub_or_zero(whole_bytes(each), sample->void_bytes);
        uint64_t share_bytes = sub_or_zero(alone_bytes, sample->others_bytes);
        uint64_t kept_bytes = lesser(share_bytes, sample->resident_bytes);

        sample->resident_bytes = share_bytes;
        resident_bytes += share_bytes;
        steady_bytes += kept_bytes;
        burst_bytes = greater(burst_bytes, sub_or_zero(take_burst_bytes(each), kept_bytes));
        usage.peak_bytes = greater(usage.peak_bytes, sample->is_growing ? sample->peak_bytes : 0);
        usage.code_bytes = greater(usage.code_bytes, each->status.code_bytes);
        usage.doubt_bytes += alone_bytes - share_bytes;

        /* What our heap holds beyond its objects is our doing, and nobody is killed for it. */
        uint64_t heap_bytes = sub_or_zero(member.held, member.objects / RECORDS_DIVISOR);
        uint64_t object_bytes = lesser(member.objects, heap_bytes);
        uint64_t free_bytes = heap_bytes - object_bytes;
        uint64_t used_bytes = sub_or_zero(alone_bytes, free_bytes);
        uint64_t paid_bytes = lesser(lesser(member.charged, object_bytes), used_bytes);

        sample->counted_bytes = sub_or_zero(share_bytes, free_bytes);
        sample->unmanaged_bytes = sub_or_zero(sample->counted_bytes, paid_bytes);
        if (is_in_nested_run(each))
            continue;
        counted_bytes += sample->counted_bytes;
        usage.managed_bytes += paid_bytes;

        /* Relatives may each be excused the same free pages, but hold no less than one does. */
        if (!each->stat.is_forked) {
            largest_bytes = greater(largest_bytes, used_bytes);
            sample->unmanaged_bytes =
                greater(sample->unmanaged_bytes, sub_or_zero(used_bytes, object_bytes));
            usage.unmanaged_bytes = greater(usage.unmanaged_bytes, sample->unmanaged_bytes);
        }
    }
    counted_bytes = greater(counted_bytes, largest_bytes);
    usage.managed_bytes = lesser(usage.managed_bytes, counted_bytes - usage.unmanaged_bytes);
    usage.unmanaged_bytes = counted_bytes - usage.managed_bytes;
    resident_bytes = greater(resident_bytes, steady_bytes + burst_bytes);
    usage.peak_bytes = greater(usage.peak_bytes, resident_bytes + usage.code_bytes);
    return usage;
}

static void measure(struct process *process)
{
    struct sample *sample = &process->sample;
    char text[2048];

    sample->void_bytes = 0;
    if (process->stat.is_forked && borrows_memory(process)) {
        sample->void_bytes = whole_bytes(process);
        return;
    }
    /* A setuid program keeps this file from us. Its cheap totals still count. */
    if (proc_read(process->stat.thread_id, "smaps_rollup", text, sizeof(text)) == 0)
        return;

    if (strstr(text, "\nPss_Anon:") != NULL)
        sample->others_bytes =
            sub_or_zero(proc_size(text, "\nAnonymous:") + process->status.shared_bytes,
                        proc_size(text, "\nPss_Anon:") + proc_size(text, "\nPss_Shmem:"));
    else /* Before Linux 5.3, shared files cannot be told from the rest. */
        sample->others_bytes = sub_or_zero(proc_size(text, "\nRss:"), proc_size(text, "\nPss:"));
    sample->void_bytes = proc_size(text, "\nLazyFree:"); /* The kernel may take these at will. */
}

struct usage sampler_measure(bool reads_all)
{
    FOR_EACH_DESCENDANT (each) {
        if (reads_all || each->stat.is_forked || each->has_forks ||
            each->status.shared_bytes >= SHARED_MIN_BYTES ||
            each->sample.others_bytes + each->sample.void_bytes > each->status.shared_bytes)
            measure(each);
    }

    /* One that has ended meanwhile left its share to those read after it, so it must not count. */
    tree_update(true);
    return sampler_add_up();
}

static uint64_t suspect_bytes(const struct process *process)
{
    if (process->member.supervised != 0 || is_in_nested_run(process))
        return 0;
    return process->sample.unmanaged_bytes;
}

struct process *sampler_pick_victim(void)
{
    struct process *victim = NULL;
    uint64_t worst_bytes = 0;

    FOR_EACH_DESCENDANT (each)
        worst_bytes = greater(worst_bytes, suspect_bytes(each));
    FOR_EACH_DESCENDANT (each)
        if (suspect_bytes(each) > worst_bytes / OFFENDER_DIVISOR &&
            (victim == NULL || each->sample.counted_bytes > victim->sample.counted_bytes))
            victim = each;
    return victim;
}
