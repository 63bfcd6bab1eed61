#include "cli/sampler.h"

#include "cli/numbers.h"

/* The library keeps up to this much free memory in a process, plus an eighth of its heap. */
#define CACHED_BYTES_MAX (40 * MIB)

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

uint64_t sampler_glance(void)
{
    uint64_t growth_bytes = 0;

    processes_scan();
    for (struct process *each = processes_next(NULL); each != NULL; each = processes_next(each))
        if (!is_in_nested_run(each))
            growth_bytes += sub_or_zero(each->resident_bytes, each->resident_when_measured_bytes);
    return growth_bytes;
}

uint64_t sampler_measure(uint64_t charged_bytes)
{
    uint64_t unmanaged_bytes = 0;
    uint64_t uncached_heap_bytes = 0;

    for (struct process *each = processes_next(NULL); each != NULL; each = processes_next(each)) {
        each->resident_when_measured_bytes = each->resident_bytes;
        if (is_in_nested_run(each) || process_borrows_memory(each))
            each->footprint = (struct footprint){0};
        else
            each->footprint = footprint_measure(each->pid);
    }

    /* Only now do we know every nested run: a child may be listed before its parent. */
    for (struct process *each = processes_next(NULL); each != NULL; each = processes_next(each)) {
        if (is_in_nested_run(each))
            each->footprint = (struct footprint){0};
        unmanaged_bytes += each->footprint.unmanaged_bytes;
        uncached_heap_bytes += sub_or_zero(each->footprint.heap_bytes, CACHED_BYTES_MAX);
    }

    /* Where other heaps pass for ours, what the books cannot explain must be theirs. */
    if (!footprint_is_exact())
        unmanaged_bytes += sub_or_zero(uncached_heap_bytes, charged_bytes + charged_bytes / 8);
    return unmanaged_bytes;
}

static uint64_t size_bytes(const struct process *process)
{
    return process->footprint.heap_bytes + process->footprint.unmanaged_bytes;
}

static uint64_t suspect_bytes(const struct process *process)
{
    if (process->footprint.is_supervisor)
        return 0;
    return footprint_is_exact() ? process->footprint.unmanaged_bytes : size_bytes(process);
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
