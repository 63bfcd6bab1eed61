#include "cli/run/sampler.h"

#include "cli/common/numbers.h"
#include "cli/run/machine.h"
#include "cli/run/memory_files.h"

#include <errno.h>
#include <linux/kcmp.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The library counts records for its large objects, but never touches them. */
#define RECORDS_DIVISOR 160

/* Less than this is our own ledger, or noise, and is not worth a walk of the page tables. */
#define NOTABLE_BYTES MIB

/* A promise stands for this long, and only while its process keeps growing or runs. */
#define PROMISE_MS 1000
#define GROWING_MS 50

/* A process bolts if it gains this much between two samples. A shorter turn tells nothing. */
#define BOLT_BYTES (MIB / 4)
#define BOLT_NS 500000

static bool counts_everything;
static uint64_t lowest_anonymous_bytes = UINT64_MAX; /* The machine's. */
static uint64_t first_shared_bytes;                  /* Likewise. */
static uint64_t fault_count;
static uint64_t doubt_bytes;
static uint64_t last_total_bytes;

/* How far the whole machine's anonymous memory is above its lowest since the run began. */
static uint64_t machine_growth_bytes(void)
{
    uint64_t bytes = proc_size(proc_read_whole(0, "meminfo"), "\nAnonPages:");

    lowest_anonymous_bytes = lesser(lowest_anonymous_bytes, bytes);
    return bytes - lowest_anonymous_bytes;
}

void sampler_init(bool ignores_malloc)
{
    counts_everything = ignores_malloc;
    first_shared_bytes = machine_shared_bytes();
    machine_growth_bytes();
    memory_files_init();
}

uint64_t sampler_fault_count(void)
{
    return fault_count;
}

/* ---- Exact figures ---- */

/* Between vfork and exec, a child shows its parent's memory as its own. */
static bool borrows_memory(const struct process *process)
{
    long order = syscall(SYS_kcmp, process->entry.pid, process->stat.parent_pid, KCMP_VM, 0, 0);
    const struct process *parent = tree_parent(process);

    if (order >= 0)
        return order == 0;
    /* Containers often forbid kcmp. A true fork starts without its parent's file pages. */
    return parent != NULL && parent->status.anonymous_bytes == process->status.anonymous_bytes &&
           parent->status.file_bytes == process->status.file_bytes;
}

/* With `only_private`, its relatives are being counted whole, so it gets no share of theirs. */
static void measure(struct process *process, bool only_private)
{
    struct sample *sample = &process->sample;
    const struct proc_status *status = &process->status;
    char text[2048];

    sample->is_borrowed = process->stat.is_forked && borrows_memory(process);
    if (sample->is_borrowed)
        return;
    errno = 0;
    if (proc_read(process->stat.thread_id, "smaps_rollup", text, sizeof(text)) == 0) {
        process->is_opaque |= errno == EACCES || errno == EPERM;
        return;
    }

    uint64_t whole = proc_size(text, "\nAnonymous:");
    uint64_t own = proc_size(text, "\nPss_Anon:");
    uint64_t shared = proc_size(text, "\nPss_Shmem:");
    uint64_t file_swap = 0;

    if (strstr(text, "\nPss_Anon:") == NULL) { /* Before Linux 5.3 there is only the sum. */
        uint64_t others = sub_or_zero(proc_size(text, "\nRss:"), proc_size(text, "\nPss:"));

        own = sub_or_zero(whole, others);
        shared = sub_or_zero(whole + status->shared_bytes, others + own);
    }

    uint64_t unshared = lesser(own, proc_size(text, "\nPrivate_Dirty:"));

    own = only_private ? unshared : own;
    unshared = lesser(unshared, sub_or_zero(whole, proc_size(text, "\nShared_Dirty:")));
    sample->common_bytes = whole - unshared;
    sample->common_part_bytes = own - unshared;

    /* The walk can miss a mapping that moves, and pages in swap. */
    sample->inherited_bytes =
        lesser(sample->inherited_bytes,
               greater(whole, status->anonymous_bytes) + status->swap_bytes - unshared);
    own = sub_or_zero(own, proc_size(text, "\nLazyFree:")); /* The kernel may take these at will. */
    sample->others_bytes = sub_or_zero(whole, own);
    sample->exact_bytes = own;

    /* The two counts can be compared only if the process has stood still between them. */
    if (proc_read_status(process->stat.thread_id).anonymous_bytes == status->anonymous_bytes)
        sample->drift_bytes = (int64_t)(whole - status->anonymous_bytes);
    if (only_private)
        return;

    uint64_t shared_swap = sub_or_zero(proc_size(text, "\nSwap:"), status->swap_bytes);

    sample->mapped_file_bytes =
        shared + shared_swap >= NOTABLE_BYTES ? memory_files_mapped_bytes(process, &file_swap) : 0;
    sample->shared_bytes = sub_or_zero(shared, sample->mapped_file_bytes);
    sample->shared_swap_bytes = sub_or_zero(shared_swap, file_swap);
    sample->others_swap_bytes = sub_or_zero(status->swap_bytes, proc_size(text, "\nSwapPss:"));
}

/* ---- From one sample to the next ---- */

/* Starts afresh for a process that is new, or has called exec. */
static void meet(struct process *process)
{
    struct sample *sample = &process->sample;
    const struct process *parent = tree_parent(process);
    bool has_parent = parent != NULL && parent->kinship == KINSHIP_DESCENDANT;

    if (sample->is_known && sample->was_forked == process->stat.is_forked)
        return;
    *sample = (struct sample){.is_known = true,
                              .was_forked = process->stat.is_forked,
                              .fault_count = sample->fault_count,
                              .exact_bytes = UINT64_MAX};
    process->is_opaque = false;
    if (!process->stat.is_forked)
        return;
    sample->others_bytes = process->status.anonymous_bytes;
    sample->others_swap_bytes = process->status.swap_bytes;
    sample->inherited_bytes = sample->others_bytes + sample->others_swap_bytes + NOTABLE_BYTES;
    sample->status = has_parent ? parent->status : process->status;
    sample->member = has_parent ? parent->member : process->member;

    /* It may have grown since the fork, or its parent may have shrunk. */
    uint64_t extra_bytes = sub_or_zero(sample->others_bytes, sample->status.anonymous_bytes);

    if (extra_bytes <= process->stat.fault_count * machine_page_bytes())
        sample->others_bytes -= extra_bytes;
    else if (extra_bytes >= NOTABLE_BYTES)
        measure(process, true);
}

/* What our heap has gained, and the process has not, is yet to be touched. */
static void follow_promises(struct process *process, uint64_t now_ms)
{
    struct sample *sample = &process->sample;
    uint64_t held = process->member.held;
    uint64_t freed = sub_or_zero(sample->member.held, held);
    uint64_t gained = sub_or_zero(process->status.anonymous_bytes, sample->status.anonymous_bytes);
    uint64_t lost = sub_or_zero(sample->status.anonymous_bytes, process->status.anonymous_bytes);
    uint64_t promised = sub_or_zero(sample->promised_bytes + held + lesser(lost, freed),
                                    sample->member.held + gained);

    if (process->cpu_ns - sample->cpu_ns >= BOLT_NS || process->stat.state == 'S')
        sample->is_bolting =
            gained + sub_or_zero(process->status.shared_bytes, sample->status.shared_bytes) +
                sample->member.held >=
            sample->promised_bytes + held + BOLT_BYTES + freed;
    sample->cpu_ns = process->cpu_ns;
    if (promised > sample->promised_bytes + NOTABLE_BYTES)
        sample->promised_ms = now_ms;
    sample->promised_bytes = lesser(promised, held);
}

static bool is_asking(const struct process *process)
{
    return process->member.wants_sample || process->member.request == CGM_REQUEST_WAITING;
}

/* While a request is in doubt, only a process that is busy touching its memory keeps its promise.
 */
static void write_off_promise(struct process *process, uint64_t now_ms)
{
    struct sample *sample = &process->sample;
    bool is_busy = process->stat.state == 'R' || now_ms - sample->grown_ms < GROWING_MS;

    if (!is_busy || is_asking(process) || now_ms - sample->promised_ms > PROMISE_MS)
        sample->promised_bytes = 0;
}

uint64_t sampler_burst_bytes(const struct sample *last, uint64_t mark_bytes,
                             uint64_t explained_bytes)
{
    mark_bytes += last->late_bytes;
    explained_bytes += last->late_bytes + last->promised_bytes;

    uint64_t rise_bytes = sub_or_zero(mark_bytes, last->file_bytes + last->status.anonymous_bytes +
                                                      last->status.shared_bytes);

    if (mark_bytes <= last->status.high_water_bytes || rise_bytes < NOTABLE_BYTES ||
        explained_bytes < rise_bytes / 4 * 3)
        return 0;
    return last->total_bytes + lesser(rise_bytes, explained_bytes);
}

/* Returns the process's parts, and the total of a burst that came and went since the last time. */
static cgm_sample follow(struct process *process, uint64_t now_ms, uint64_t *burst_bytes)
{
    struct sample *sample = &process->sample;
    const struct proc_status *status = &process->status;
    uint64_t faults = sub_or_zero(process->stat.fault_count, sample->fault_count);
    uint64_t touched = faults * machine_page_bytes();
    uint64_t allocated = process->member.peak > sample->member.peak
                             ? sub_or_zero(process->member.peak, sample->member.charged)
                             : 0;
    uint64_t unmapped = sub_or_zero(sample->status.shared_bytes, status->shared_bytes);
    uint64_t lost = sub_or_zero(sample->status.anonymous_bytes, status->anonymous_bytes);

    /* During munmap, a measurement misses pages that the cheap count has yet to let go of. */
    if (sample->drift_bytes < 0)
        sample->drift_bytes += (int64_t)lesser(lost, (uint64_t)-sample->drift_bytes);

    int64_t whole = (int64_t)status->anonymous_bytes + sample->drift_bytes;

    /* A fault may have copied a shared page, or have been the first on a page of shared memory. */
    doubt_bytes += lesser(touched, sample->others_bytes) +
                   sub_or_zero(status->shared_bytes, sample->status.shared_bytes);
    fault_count += status->high_water_bytes != 0 ? faults : 0; /* Not if it was just ending. */

    /* Shared pages that go to swap look unmapped, so they count until a measurement says not. */
    if (status->swap_bytes != 0)
        sample->shared_swap_bytes += unmapped;
    sample->shared_bytes = sub_or_zero(sample->shared_bytes, unmapped);
    sample->mapped_file_bytes = sub_or_zero(sample->mapped_file_bytes, unmapped);
    sample->file_bytes = greater(sample->file_bytes, status->file_bytes);

    /* Only what has gone again is a burst. What is still there may be another process's. */
    bool has_shrunk = status->high_water_bytes >= sample->file_bytes + status->anonymous_bytes +
                                                      status->shared_bytes + NOTABLE_BYTES;
    *burst_bytes =
        has_shrunk ? sampler_burst_bytes(sample, status->high_water_bytes, touched + allocated) : 0;

    uint64_t own = sub_or_zero(whole > 0 ? (uint64_t)whole : 0, sample->others_bytes);
    cgm_sample parts = {.anon = lesser(own, sample->exact_bytes),
                        .shmem = sample->shared_bytes,
                        .pagetables = status->page_table_bytes,
                        .swap = sub_or_zero(status->swap_bytes, sample->others_swap_bytes)};

    follow_promises(process, now_ms);
    sample->is_growing = faults != 0 || status->anonymous_bytes > sample->status.anonymous_bytes;
    sample->grown_ms = sample->is_growing ? now_ms : sample->grown_ms;
    sample->late_bytes = own - parts.anon;
    sample->exact_bytes = UINT64_MAX;
    sample->status = *status;
    sample->fault_count = process->stat.fault_count;
    sample->member = process->member;
    return sample->is_borrowed ? (cgm_sample){0} : parts;
}

/* ---- The tree's sums ---- */

/*
 * gVisor gives a process one total, with files and shared pages counted whole. But its machine
 * is only the sandbox, so the tree cannot hold more than the machine has gained.
 */
static void correct_lumped_totals(void)
{
    uint64_t all_bytes = 0;

    FOR_EACH_DESCENDANT (each)
        all_bytes += each->status.is_lumped ? each->status.anonymous_bytes : 0;
    if (all_bytes == 0)
        return;

    uint64_t excess_bytes = sub_or_zero(all_bytes, machine_growth_bytes());
    FOR_EACH_DESCENDANT (each)
        each->sample.others_bytes = share_of(excess_bytes, each->status.anonymous_bytes, all_bytes);
}

/* Shared memory that cannot be divided among its users is at least what the largest of them has. */
static void add_undivided(struct usage *usage, uint64_t open_bytes, uint64_t mapped_bytes)
{
    struct process *largest = NULL;
    uint64_t swap_bytes = 0;

    usage->parts.shmem += greater(open_bytes, mapped_bytes);
    FOR_EACH_DESCENDANT (each) {
        if (tree_is_in_nested_run(each))
            continue;
        swap_bytes = greater(swap_bytes, each->sample.shared_swap_bytes);
        if (each->is_opaque &&
            (largest == NULL || each->status.shared_bytes > largest->status.shared_bytes))
            largest = each;
    }
    usage->parts.swap += swap_bytes;
    if (largest == NULL)
        return;

    uint64_t unseen_bytes = sub_or_zero(largest->status.shared_bytes, usage->parts.shmem);

    largest->sample.total_bytes += unseen_bytes;
    usage->parts.shmem += unseen_bytes;
    usage->hidden_bytes +=
        sub_or_zero(machine_shared_bytes(), first_shared_bytes + usage->parts.shmem);
}

static uint64_t sum_of(cgm_sample parts)
{
    return parts.anon + parts.shmem + parts.pagetables + parts.swap;
}

/* A forked child's copies of the objects that its parent pays for are unmanaged. */
static uint64_t heap_bytes(const struct process *process)
{
    const cgm_member *member = &process->member;
    uint64_t inherited = sub_or_zero(member->objects + member->explicit_bytes, member->charged);

    if (counts_everything || member->supervised != 0)
        return 0;
    return lesser(inherited != 0 ? member->charged
                                 : sub_or_zero(member->held, member->objects / RECORDS_DIVISOR),
                  process->status.anonymous_bytes + process->status.swap_bytes);
}

static struct usage add_up(void)
{
    struct usage usage = {0};
    uint64_t now_ms = machine_now_ms();
    uint64_t nested_bytes = 0, steady_bytes = 0, most_burst_bytes = 0;
    uint64_t open_bytes = 0, mapped_bytes = 0, heaps_bytes = 0, unpaid_bytes = 0;

    bool has_asker = false;

    FOR_EACH_DESCENDANT (each) {
        meet(each);
        has_asker |= is_asking(each);
    }
    correct_lumped_totals();
    FOR_EACH_DESCENDANT (each) {
        struct sample *sample = &each->sample;
        uint64_t burst_bytes;
        cgm_sample parts = follow(each, now_ms, &burst_bytes);
        uint64_t total = sum_of(parts) + greater(each->open_file_bytes, sample->mapped_file_bytes);
        uint64_t kept_bytes = lesser(sum_of(parts), sample->total_bytes);

        if (has_asker)
            write_off_promise(each, now_ms);
        sample->is_growing |= total > sample->total_bytes;
        sample->total_bytes = total;
        sample->peak_bytes = greater(sample->peak_bytes, greater(total, burst_bytes));
        usage.undivided_bytes += parts.anon + sample->others_bytes;
        steady_bytes += kept_bytes;
        most_burst_bytes = greater(most_burst_bytes, sub_or_zero(burst_bytes, kept_bytes));
        if (tree_is_in_nested_run(each)) {
            nested_bytes += total;
            continue;
        }
        usage.parts.anon += parts.anon;
        usage.parts.shmem += parts.shmem;
        usage.parts.pagetables += parts.pagetables;
        usage.parts.swap += parts.swap;
        usage.promised_bytes += counts_everything ? 0 : sample->promised_bytes;
        open_bytes += each->open_file_bytes;
        mapped_bytes += sample->mapped_file_bytes;
        heaps_bytes += heap_bytes(each);
        if (each->is_opaque)
            usage.hidden_bytes += lesser(sample->others_bytes, each->status.anonymous_bytes);
        else
            unpaid_bytes +=
                sample->others_bytes + sub_or_zero(each->status.shared_bytes, parts.shmem);
    }
    add_undivided(&usage, open_bytes, mapped_bytes);
    usage.total_bytes = sum_of(usage.parts);
    usage.unmanaged_bytes =
        greater(usage.total_bytes - lesser(heaps_bytes, usage.parts.anon + usage.parts.swap), 1);
    usage.burst_bytes = most_burst_bytes != 0 ? steady_bytes + most_burst_bytes : 0;
    usage.peak_bytes = greater(usage.total_bytes + nested_bytes, usage.burst_bytes);

    /* What a process has let go of, its relatives may still hold. */
    doubt_bytes =
        lesser(doubt_bytes + sub_or_zero(last_total_bytes, usage.total_bytes), unpaid_bytes);
    usage.doubt_bytes = doubt_bytes;
    last_total_bytes = usage.total_bytes;
    return usage;
}

/* Changes when a process begins, ends or calls exec. */
static uint64_t family_signature(void)
{
    uint64_t signature = 0;

    FOR_EACH_DESCENDANT (each)
        signature = signature * 31 + (uint64_t)each->entry.pid * 2 + each->stat.is_forked;
    return signature;
}

static bool was_measured(const struct process *process)
{
    return process->sample.exact_bytes != UINT64_MAX && process->status.anonymous_bytes != 0;
}

/* What it made and shares with its descendants. No two can say that of the same page. */
static uint64_t bequeathed_bytes(const struct sample *sample)
{
    return sub_or_zero(sample->common_bytes, sample->inherited_bytes);
}

/*
 * A child that came or went during a measurement has a share that nobody was seen with. But the
 * parts of what is shared add up to at least what any one process shares, and to at least what all
 * have bequeathed. Those processes then pay the rest.
 */
static void assign_missing_shares(void)
{
    struct sample *most = NULL;
    uint64_t parts_bytes = 0, bequests_bytes = 0;

    FOR_EACH_DESCENDANT (each) {
        struct sample *sample = &each->sample;

        if (each->is_opaque) /* It may hold the rest, and is counted whole. */
            return;
        meet(each);
        if (!was_measured(each))
            continue;
        parts_bytes += sample->common_part_bytes;
        bequests_bytes += bequeathed_bytes(sample);
        most = most == NULL || sample->common_bytes > most->common_bytes ? sample : most;
    }
    if (most == NULL)
        return;

    /* Merged pages are shared without a fork. */
    if (bequests_bytes > greater(most->common_bytes, parts_bytes))
        bequests_bytes = sub_or_zero(bequests_bytes, machine_merged_bytes());

    uint64_t missing_bytes = sub_or_zero(greater(most->common_bytes, bequests_bytes), parts_bytes);

    FOR_EACH_DESCENDANT (each) {
        struct sample *sample = &each->sample;
        uint64_t owed_bytes = sample == most ? sample->common_bytes : bequeathed_bytes(sample);
        uint64_t bytes = lesser(missing_bytes, sub_or_zero(owed_bytes, sample->common_part_bytes));

        if (!was_measured(each))
            continue;
        sample->exact_bytes += bytes;
        sample->others_bytes -= bytes;
        missing_bytes -= bytes;
    }
}

static struct usage measure_and_add_up(bool reads_all)
{
    uint64_t signature = family_signature();

    FOR_EACH_DESCENDANT (each)
        meet(each);
    FOR_EACH_DESCENDANT (each) {
        const struct process *parent = tree_parent(each);

        if (reads_all || each->stat.is_forked || each->has_forks ||
            each->sample.others_bytes != 0 || each->status.shared_bytes >= NOTABLE_BYTES)
            measure(each, each->stat.is_forked && parent != NULL && parent->is_opaque);
        each->sample.status.shared_bytes = each->status.shared_bytes;
    }

    /* One that has ended meanwhile left its share to those read after it, so it must not count. */
    tree_update(true);
    assign_missing_shares();
    last_total_bytes = 0;
    doubt_bytes = family_signature() == signature ? 0 : UINT64_MAX / 2; /* The shares have moved. */
    return add_up();
}

struct usage sampler_add_up(void)
{
    /* A file that is new to us may have been counted as a mapping. */
    return memory_files_update(false) ? measure_and_add_up(false) : add_up();
}

struct usage sampler_measure(bool reads_all)
{
    memory_files_update(true);
    return measure_and_add_up(reads_all);
}
