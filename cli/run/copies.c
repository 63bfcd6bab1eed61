#include "cli/run/copies.h"

#include "cli/common/numbers.h"

/* Charges include stocks, which hold no objects: up to 2.25 MiB for each thread. */
#define STOCK_BYTES (4 * MIB)

static void note_inheritance(struct process *child, struct process *parent)
{
    struct inherited *inherited = &child->inherited;

    if (parent == NULL || !child->is_forked) {
        inherited->bytes = inherited->live_bytes = 0;
        return;
    }
    if (inherited->parent_pid == 0) {
        /* The child may have grown since the fork, and the parent may have shrunk. */
        uint64_t resident_bytes = lesser(child->resident_bytes, process_peak_bytes(parent));
        uint64_t live_bytes = greater(parent->inherited.paid_bytes, parent->inherited.live_bytes);

        inherited->parent_pid = parent->pid;
        inherited->bytes = greater(resident_bytes, live_bytes); /* Objects may be untouched. */
        inherited->live_bytes = lesser(resident_bytes, live_bytes);
    }
    /* An orphan is billed for what it inherited. */
    if (inherited->parent_pid != parent->pid)
        inherited->bytes = inherited->live_bytes = 0;
    parent->has_forks = true;
}

void copies_note_forks(uint64_t charged_bytes)
{
    uint64_t resident_bytes = 0;

    for (struct process *each = processes_next(NULL); each != NULL; each = processes_next(each)) {
        note_inheritance(each, process_parent(each));
        resident_bytes += each->resident_bytes;
    }

    /* The books name no process. Charges too large for all the others must be this one's. */
    for (struct process *each = processes_next(NULL); each != NULL; each = processes_next(each)) {
        struct inherited *inherited = &each->inherited;
        uint64_t others_bytes = resident_bytes - each->resident_bytes;

        if (each->has_forks) {
            inherited->paid_bytes = lesser(inherited->paid_bytes, charged_bytes);
            inherited->trough_bytes = lesser(inherited->trough_bytes, charged_bytes);
        } else {
            inherited->paid_bytes = sub_or_zero(charged_bytes, others_bytes + STOCK_BYTES);
            inherited->trough_bytes = UINT64_MAX;
        }
        inherited->live_bytes = lesser(inherited->live_bytes, charged_bytes);
    }
}

/* Pages that the process made itself, each counted whole. */
static uint64_t own_bytes(const struct process *process)
{
    return sub_or_zero(process->footprint.heap_resident_bytes, process->inherited.bytes);
}

/* Its share of the pages that it inherited. */
static uint64_t inherited_bytes(const struct process *process)
{
    return sub_or_zero(process->footprint.heap_bytes, own_bytes(process));
}

/* The part of that which may have been free at the fork, and so was the child's to reuse. */
static uint64_t excused_bytes(const struct process *process, uint64_t peak_bytes)
{
    const struct process *parent = process_parent(process);
    uint64_t bytes = lesser(process->inherited.bytes, process->footprint.heap_resident_bytes);
    uint64_t free_bytes = lesser(sub_or_zero(bytes, process->inherited.live_bytes),
                                 HEAP_FREE_BASE_BYTES + bytes / HEAP_FREE_DIVISOR);

    /* To reuse them it had to pay, so the charges must have swung by as much. */
    if (parent != NULL)
        free_bytes = lesser(free_bytes, sub_or_zero(peak_bytes, parent->inherited.trough_bytes));
    return lesser(free_bytes, inherited_bytes(process));
}

static uint64_t suspect_bytes(const struct process *process, uint64_t peak_bytes)
{
    return inherited_bytes(process) - excused_bytes(process, peak_bytes);
}

void copies_expose(uint64_t charged_bytes, uint64_t peak_bytes)
{
    uint64_t heap_bytes = 0;
    uint64_t explained_bytes = 0;
    uint64_t all_suspect_bytes = 0;

    for (struct process *each = processes_next(NULL); each != NULL; each = processes_next(each)) {
        heap_bytes += each->footprint.heap_bytes;
        explained_bytes += own_bytes(each) + excused_bytes(each, peak_bytes);
        all_suspect_bytes += suspect_bytes(each, peak_bytes);
    }

    /* A child that reuses inherited pages for new objects pays for those. */
    uint64_t copied_bytes = sub_or_zero(heap_bytes, greater(explained_bytes, charged_bytes));
    for (struct process *each = processes_next(NULL); each != NULL; each = processes_next(each))
        footprint_disown(&each->footprint, share_of(copied_bytes, suspect_bytes(each, peak_bytes),
                                                    all_suspect_bytes));
}
