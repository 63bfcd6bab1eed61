#include "accounting/shared/tree_copy.h"

#include "accounting/ledger/group.h"
#include "base/name.h"
#include "base/os.h"
#include "base/syscall.h"

#include <string.h>

/* Five parts make up the file. The odd ones are the groups and annexes in use, in whole pages. */
static void unmap_every_other_part(const struct tree_copy *copy, size_t first)
{
    const struct ledger_file *file = copy->source;
    size_t page = os_page_bytes();
    const uintptr_t edges[] = {
        (uintptr_t)file,
        align_down((uintptr_t)file->groups, page),
        align_up((uintptr_t)(file->groups + copy->group_count), page),
        align_down((uintptr_t)file->group_annexes, page),
        align_up((uintptr_t)(file->group_annexes + copy->group_count), page),
        align_up((uintptr_t)(file + 1), page),
    };

    for (size_t i = first; i + 1 < ARRAY_COUNT(edges); i += 2)
        SYSCALL(munmap, edges[i], edges[i + 1] - edges[i]);
}

bool tree_copy_begin(struct tree_copy *copy, const struct ledger_file *source, bool owns_source)
{
    uint64_t count = min_u64(cell_read(&source->header.group_count), SHARED_GROUPS_MAX);

    *copy = (struct tree_copy){.source = source,
                               .owns_source = owns_source,
                               .group_count = (uint32_t)max_u64(count, ROOT_GROUP + 1),
                               .last_serial = wide_read(&source->header.last_serial)};

    /* The file may be what fills the process's address space, so most of it goes first. */
    if (owns_source) {
        ledger_forget();
        unmap_every_other_part(copy, 0);
    }
    copy->wanted = os_map(copy->group_count * sizeof(cgm_group), 0, HUGE_NEVER);
    return copy->wanted != NULL;
}

void tree_copy_end(struct tree_copy *copy)
{
    os_unmap(copy->wanted, copy->group_count * sizeof(cgm_group));
    if (copy->owns_source)
        unmap_every_other_part(copy, 1);
}

cgm_group tree_copy_handle(const struct tree_copy *copy, uint32_t slot)
{
    if (slot >= copy->group_count || !group_is_linked(&copy->source->groups[slot]))
        return 0;
    return wide_read(&copy->source->groups[slot].serial) << SLOT_BITS | slot;
}

/* 0 above the root, and for a group that is gone. */
static cgm_group parent_of(const struct tree_copy *copy, cgm_group group)
{
    if (group == 0 || tree_copy_handle(copy, handle_slot(group)) != group)
        return 0;
    return tree_copy_handle(copy, load_acquire(&copy->source->groups[handle_slot(group)].parent));
}

/* A loop of parents ends at the first slot that is marked already. */
void tree_copy_want(struct tree_copy *copy, cgm_group group)
{
    for (; handle_slot(group) > ROOT_GROUP && handle_slot(group) < copy->group_count &&
           copy->wanted[handle_slot(group)] != group;
         group = parent_of(copy, group))
        copy->wanted[handle_slot(group)] = group;
}

void tree_copy_want_subtree(struct tree_copy *copy, cgm_group top)
{
    for (uint32_t slot = ROOT_GROUP + 1; slot < copy->group_count; slot++) {
        cgm_group level = tree_copy_handle(copy, slot);

        for (int depth = 0; level != 0 && level != top && depth < CGM_DEPTH_MAX; depth++)
            level = parent_of(copy, level);
        if (level == top)
            tree_copy_want(copy, tree_copy_handle(copy, slot));
    }
    tree_copy_want(copy, top);
}

/* A Shell sort, because qsort allocates. Handles rise with age, so parents come first. */
static void sort_handles(cgm_group *handles, size_t count)
{
    /* Each gap is a third of the last, from (3^11 - 1) / 2. No order then takes quadratic time. */
    for (size_t gap = 88573; gap != 0; gap /= 3) {
        for (size_t next = gap; next < count; next++) {
            cgm_group moving = handles[next];
            size_t at = next;

            for (; at >= gap && handles[at - gap] > moving; at -= gap)
                handles[at] = handles[at - gap];
            handles[at] = moving;
        }
    }
}

/* Nobody else can see the new ledger yet, so its cells need no transaction. */
static void set_last_serial(uint64_t serial)
{
    store_relaxed(&ledger.header->last_serial.low.word, (uint32_t)serial);
    store_relaxed(&ledger.header->last_serial.high.word, serial >> 32);
}

static bool link_as(cgm_group handle, cgm_group parent, const char *name)
{
    int error = 0;

    store_relaxed(&ledger_group(handle_slot(handle))->state.word, GROUP_RESERVED);
    group_fill_in(handle_slot(handle), handle_slot(parent), name, false);
    set_last_serial((handle >> SLOT_BITS) - 1);
    TXN_WRITE (txn, error)
        error = group_link(&txn, handle_slot(handle), parent);
    return error == 0;
}

static void copy_settings(const struct tree_copy *copy, uint32_t slot)
{
    const struct ledger_group *from = &copy->source->groups[slot];
    struct ledger_group *to = ledger_group(slot);

    memcpy(to->settings, from->settings, sizeof(to->settings));
    memcpy(to->events, from->events, sizeof(to->events));
    memcpy(to->local_events, from->local_events, sizeof(to->local_events));
    store_relaxed(&to->peak, load_relaxed(&from->peak));
    store_relaxed(&to->total_peak_note, load_relaxed(&from->total_peak_note));
    for (enum group_option option = 0; option <= OPTION_PERSIST; option++) {
        if (group_option(from, option) <= option_highest(option))
            store_relaxed(&to->options[option], (uint8_t)group_option(from, option));
    }
    group_set_annex(slot, &copy->source->group_annexes[slot]);
}

static bool copy_group(const struct tree_copy *copy, cgm_group handle)
{
    uint32_t slot = handle_slot(handle);
    const struct ledger_group *from = &copy->source->groups[slot];
    cgm_group parent = group_survivor(handle_slot(parent_of(copy, handle)));
    char name[CGM_NAME_MAX + 1];

    if (ledger_back_group(slot) != 0 || handle >> SLOT_BITS <= 1)
        return false;
    memcpy(name, from->name, CGM_NAME_MAX);
    name[CGM_NAME_MAX] = '\0';

    bool is_there = tree_copy_handle(copy, slot) == handle;
    bool is_live = is_there && group_is_live(from) && name_check(name, strlen(name)) == 0 &&
                   link_as(handle, parent, name);

    /* No live group can be called "..". */
    if (!is_live && !(link_as(handle, parent, "..") && group_remove(handle, UINT32_MAX) == 0))
        return false;
    if (is_there)
        copy_settings(copy, slot);
    return true;
}

/* The slots between the wanted ones stay untouched, and are never used. */
bool tree_copy_build(struct tree_copy *copy)
{
    uint32_t slot_count = ROOT_GROUP + 1;
    size_t count = 0;

    if (!ledger_use_private())
        return false;
    group_format_ledger();
    copy_settings(copy, ROOT_GROUP);
    for (uint32_t slot = slot_count; slot < copy->group_count; slot++) {
        if (copy->wanted[slot] != 0) {
            copy->wanted[count++] = copy->wanted[slot];
            slot_count = slot + 1;
        }
    }
    for (uint32_t slot = 0; slot < slot_count; slot += 1U << GROUP_CHUNK_SHIFT) {
        if (ledger_back_group(slot) != 0)
            return false;
    }
    store_relaxed(&ledger.header->group_count.word, slot_count);
    sort_handles(copy->wanted, count);
    for (size_t i = 0; i < count; i++) {
        if (!copy_group(copy, copy->wanted[i]))
            return false;
    }
    set_last_serial(max_u64(copy->last_serial, wide_read(&ledger.header->last_serial)));
    return true;
}
