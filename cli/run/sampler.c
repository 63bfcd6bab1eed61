#include "cli/run/sampler.h"

#include "cli/common/groups.h"
#include "cli/common/numbers.h"
#include "cli/run/copies.h"

/* A process with under 1/4 of the worst offender's unmanaged memory is not the cause. */
#define OFFENDER_DIVISOR 4

/* Bounds the walk towards us, in case a scan caught reused pids in a cycle. */
#define GENERATIONS_MAX 4096

static bool is_in_nested_run(const struct process *process)
{
    for (int generation = 0; generation < GENERATIONS_MAX; generation++) {
        process = process_parent(process);
        if (process == NULL)
            return false;
        if (process->footprint.is_supervisor)
            return true;
    }
    return false;
}

static uint64_t grown_bytes(const struct process *process)
{
    uint64_t bytes = sub_or_zero(process->resident_bytes, process->resident_when_measured_bytes);

    /* Copying a shared page takes a fault, but leaves the resident size as it was. */
    if (process->is_forked || process->has_forks)
        return greater(bytes,
                       sub_or_zero(process->faulted_bytes, process->faulted_when_measured_bytes));
    return bytes;
}

static uint64_t object_bytes(cgm_group group)
{
    return sub_or_zero(groups_value(group, CGM_CURRENT), groups_value(group, CGM_EXPLICIT));
}

uint64_t sampler_glance(cgm_group group)
{
    uint64_t growth_bytes = 0;

    processes_scan();
    copies_note_forks(object_bytes(group));
    for (struct process *each = processes_next(NULL); each != NULL; each = processes_next(each))
        if (!is_in_nested_run(each))
            growth_bytes += grown_bytes(each);
    return growth_bytes;
}

static uint64_t uncached_bytes(const struct process *process)
{
    return sub_or_zero(process->footprint.heap_bytes, HEAP_FREE_BASE_BYTES);
}

/* Where other heaps pass for ours, what the books cannot explain must be theirs. */
static void expose_look_alikes(uint64_t charged_bytes)
{
    uint64_t all_bytes = 0;

    for (struct process *each = processes_next(NULL); each != NULL; each = processes_next(each))
        all_bytes += uncached_bytes(each);

    uint64_t excess_bytes =
        sub_or_zero(all_bytes, charged_bytes + charged_bytes / HEAP_FREE_DIVISOR);
    for (struct process *each = processes_next(NULL); each != NULL; each = processes_next(each))
        footprint_disown(&each->footprint, share_of(excess_bytes, uncached_bytes(each), all_bytes));
}

uint64_t sampler_measure(cgm_group group)
{
    uint64_t unmanaged_bytes = 0;

    for (struct process *each = processes_next(NULL); each != NULL; each = processes_next(each)) {
        each->resident_when_measured_bytes = each->resident_bytes;
        each->faulted_when_measured_bytes = each->faulted_bytes;
        if (is_in_nested_run(each) || process_borrows_memory(each))
            each->footprint = (struct footprint){0};
        else
            each->footprint = footprint_measure(each->pid);
    }

    /* Only now do we know every nested run: a child may be listed before its parent. */
    for (struct process *each = processes_next(NULL); each != NULL; each = processes_next(each))
        if (is_in_nested_run(each))
            each->footprint = (struct footprint){0};

    uint64_t charged_bytes = object_bytes(group);
    copies_expose(charged_bytes, groups_value(group, CGM_PEAK));
    if (!footprint_is_exact())
        expose_look_alikes(charged_bytes);

    for (struct process *each = processes_next(NULL); each != NULL; each = processes_next(each))
        unmanaged_bytes += each->footprint.unmanaged_bytes;
    return unmanaged_bytes;
}

static uint64_t size_bytes(const struct process *process)
{
    return process->footprint.heap_bytes + process->footprint.unmanaged_bytes;
}

static uint64_t suspect_bytes(const struct process *process)
{
    return process->footprint.is_supervisor ? 0 : process->footprint.unmanaged_bytes;
}

struct process *sampler_pick_victim(void)
{
    struct process *victim = NULL;
    uint64_t worst_bytes = 0;

    for (struct process *each = processes_next(NULL); each != NULL; each = processes_next(each))
        worst_bytes = greater(worst_bytes, suspect_bytes(each));

    for (struct process *each = processes_next(NULL); each != NULL; each = processes_next(each))
        if (suspect_bytes(each) > worst_bytes / OFFENDER_DIVISOR &&
            (victim == NULL || size_bytes(each) > size_bytes(victim)))
            victim = each;
    return victim;
}
