/*
 * percent.c: limits that were written as a percentage follow the container's size.
 *
 * A group notes which of its limits those are, and the cgroup and size that they were taken from.
 * Any process in that cgroup that finds another size scales them.
 */
#include "accounting/stock/obj_cgroup.h"
#include "base/container.h"
#include "base/hooks.h"
#include "base/os.h"
#include "base/resident.h"

#define FRESH_MS 500

/* A note is the size in pages << SIZE_SHIFT | some bits of the cgroup's id | a bit for each limit.
 */
#define LIMIT_BITS 8
#define LIMIT_MASK ((1U << LIMIT_BITS) - 1)
#define SIZE_SHIFT 28
#define ID_MASK ((1U << SIZE_SHIFT) - 1 - LIMIT_MASK)

_Static_assert(PERCENT_CEILING < LIMIT_BITS, "each limit has a bit");

static _Atomic uint64_t ceiling_note;

static _Atomic uint64_t *note_of(uint32_t slot)
{
    return slot == 0 ? &ceiling_note : &ledger_annex(slot)->notes[NOTE_PERCENT];
}

/* A note without limits, or 0 if the container cannot be read. */
static uint64_t present_size(uint64_t age_max_ms)
{
    static uint64_t note, read_ms; /* Under RANK_CONTAINER. */
    struct container_facts facts;

    HOLD_LOCK(RANK_CONTAINER);
    if (os_coarse_ms() - read_ms >= age_max_ms) {
        read_ms = os_coarse_ms();
        note = 0;
        if (container_may_look() && container_facts("", &facts) == 0 && !facts.is_hidden)
            note =
                facts.memory_bytes / PAGE_BYTES << SIZE_SHIFT | (facts.id << LIMIT_BITS & ID_MASK);
    }
    return note;
}

static void scale_limits(uint32_t slot, uint64_t from, uint64_t to)
{
    for (unsigned limit = 0; limit <= PERCENT_CEILING; limit++) {
        uint128 bytes = limit == PERCENT_CEILING ? resident_max() : group_limit(slot, limit);

        bytes = bytes * (to >> SIZE_SHIFT) / (from >> SIZE_SHIFT);
        if ((from >> limit & 1) != 0 && limit == PERCENT_CEILING)
            resident_set_max((uint64_t)bytes);
        else if ((from >> limit & 1) != 0)
            group_set_limit(slot, limit, (uint64_t)bytes);
    }
}

bool percent_follow(uint32_t slot)
{
    cgm_group group = group_handle(slot);
    uint64_t note = load_relaxed(note_of(slot));
    uint64_t now = note >> SIZE_SHIFT != 0 ? present_size(FRESH_MS) : 0;
    AUTO_PUT struct obj_cgroup *objcg = NULL;

    if (now == 0 || ((now ^ note) & ID_MASK) != 0 || (now ^ note) >> SIZE_SHIFT == 0)
        return false;

    /* Another process may have seen a newer size than the one that we remember. */
    now = present_size(0);
    if (now >> SIZE_SHIFT == 0 || (slot != 0 && obj_cgroup_open(group, &objcg) != 0))
        return false;
    if (atomic_compare_exchange_strong(note_of(slot), &note, now | (note & LIMIT_MASK)))
        scale_limits(slot, note, now);
    return true;
}

void percent_follow_all(void)
{
    present_size(0);
    for (uint32_t slot = 0; slot < ledger_group_count(); slot++)
        percent_follow(slot);
}

void percent_note(uint32_t slot, unsigned limit, bool is_percent)
{
    uint64_t now = is_percent ? present_size(0) : 0;

    if (now == 0 && load_relaxed(note_of(slot)) == 0)
        return;
    percent_follow(slot);

    uint64_t note = load_relaxed(note_of(slot)) & ~((uint64_t)1 << limit);

    /* Percentages of another cgroup cannot share the note, and stay as they are. */
    if (now != 0)
        note = now | (((now ^ note) & ID_MASK) == 0 ? note & LIMIT_MASK : 0) | 1U << limit;
    store_relaxed(note_of(slot), (note & LIMIT_MASK) != 0 ? note : 0);
}
