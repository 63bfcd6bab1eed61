/*
 * check.c: whether the ledger's records make sense.
 *
 * The ledger may change meanwhile. Then the result is thrown away, but every index that is followed
 * must still be checked, and every walk must end. An index that is out of range gives record 0.
 */
#include "accounting/ledger/page_counter.h"
#include "base/hooks.h"
#include "base/os.h"

/* Half of what a handle can hold. Only damage gives more, and it could make serials wrap. */
#define SERIAL_MAX ((uint64_t)1 << (63 - SLOT_BITS))

/* What a group's counts should be, going by the rows and the other groups. */
struct tally {
    uint64_t bytes[ROW_KIND_COUNT]; /* In the subtree's billed rows. */
    uint32_t users;
    uint32_t homes;
    uint32_t dying_descendants;
    bool has_live_child;
};

struct audit {
    uint32_t group_count;
    uint32_t groups_in_state[GROUP_REMOVED + 1];
    uint32_t rows_in_use;
    uint32_t heir_rows[MEMBERS_MAX + 1];
    struct tally tallies[];
};

static struct tally *tally_at(struct audit *audit, uint32_t slot)
{
    return &audit->tallies[slot < audit->group_count ? slot : 0];
}

static uint32_t state_at(uint32_t slot)
{
    return cell_read(&ledger_group(slot)->state);
}

static uint64_t serial_at(uint32_t slot)
{
    return wide_read(&ledger_group(slot)->serial);
}

/* Every record ever handed out has been written, so an all-zero last one means a wrong count. */
static bool is_last_record(uint32_t count, const struct cell *cell)
{
    return count == 1 || load_acquire(&cell->word) != 0;
}

static const char *check_header(void)
{
    const struct ledger_header *header = ledger.header;
    const struct ledger_group *root = ledger_group(ROOT_GROUP);
    uint32_t groups = cell_read(&header->group_count);
    uint32_t rows = cell_read(&header->row_count);
    uint32_t members = cell_read(&header->member_count);
    uint64_t last_serial = wide_read(&header->last_serial);

    if (groups <= ROOT_GROUP || groups > ledger.groups_max || rows == 0 || rows > ledger.rows_max ||
        members == 0 || members > MEMBERS_MAX + 1)
        return "a table's size is out of range";
    if (!is_last_record(groups, &ledger_group(groups - 1)->state) ||
        !is_last_record(rows, &ledger_row(rows - 1)->holder) ||
        (ledger_is_shared() && !is_last_record(members, &ledger_member(members - 1)->state)))
        return "a table's size is wrong";
    if (state_at(0) != GROUP_FREE || group_parent(0) != 0)
        return "the unused first group is not empty";
    if (cell_read(&ledger_row(0)->holder) != 0)
        return "the unused first row is not empty";
    if (!group_is_live(root) || group_parent(ROOT_GROUP) != 0 || load_acquire(&root->depth) != 0 ||
        serial_at(ROOT_GROUP) != 1 || group_option(root, OPTION_PERSIST) != 1 ||
        !group_name_is_intact(ROOT_GROUP))
        return "the root group is damaged";
    if (cell_read(&header->first_free_group) >= groups ||
        cell_read(&header->first_free_row) >= rows)
        return "a free list starts outside its table";
    return last_serial == 0 || last_serial > SERIAL_MAX ? "the last serial is out of range" : NULL;
}

static bool options_are_known(uint32_t slot)
{
    bool are_known = cell_read(&ledger_group(slot)->reserve_is_open) <= 1;

    for (enum group_mark mark = 0; mark < MARK_COUNT; mark++)
        are_known &= load_acquire(&ledger_annex(slot)->marks[mark]) <= 1;
    for (enum group_option option = 0; option <= OPTION_PERSIST; option++)
        are_known &= group_option(ledger_group(slot), option) <= option_highest(option);
    return are_known;
}

/* Serials must rise at every step except the one to the first child, which allows one ring. */
static bool is_in_ring(uint32_t slot, uint32_t parent)
{
    uint32_t next = cell_read(&ledger_group(slot)->next_sibling);

    return state_at(next) == GROUP_LIVE && group_parent(next) == parent &&
           cell_read(&ledger_group(next)->previous_sibling) == slot &&
           (next == cell_read(&ledger_group(parent)->first_child) ||
            serial_at(next) > serial_at(slot));
}

static const char *check_group(struct audit *audit, uint32_t slot)
{
    uint32_t state = state_at(slot);
    uint32_t parent = group_parent(slot);
    unsigned depth = load_acquire(&ledger_group(slot)->depth);

    if (state > GROUP_REMOVED)
        return "a group's state is unknown";
    audit->groups_in_state[state]++;
    if (state == GROUP_FREE || state == GROUP_RESERVED)
        return NULL;
    if (!options_are_known(slot))
        return "a group's options are unknown";
    if (slot == ROOT_GROUP)
        return NULL;
    if (!group_name_is_intact(slot))
        return "a group's name or parent is damaged";
    if (state_at(parent) != GROUP_LIVE && state_at(parent) != state)
        return "a group's parent is gone";
    /* If each group is one level deeper than its parent, the parents cannot form a loop. */
    if (depth != load_acquire(&ledger_group(parent)->depth) + 1U || depth > CGM_DEPTH_MAX)
        return "a group's depth is wrong";
    if (serial_at(slot) <= serial_at(parent) ||
        serial_at(slot) > wide_read(&ledger.header->last_serial))
        return "a group's serial is out of order";

    tally_at(audit, parent)->users++;
    tally_at(audit, parent)->has_live_child |= state == GROUP_LIVE;
    FOR_EACH_LEVEL (level, state == GROUP_REMOVED ? parent : 0)
        tally_at(audit, level)->dying_descendants++;
    return state == GROUP_REMOVED || is_in_ring(slot, parent) ? NULL
                                                              : "a ring of siblings is broken";
}

static bool is_member(uint32_t index)
{
    return ledger_is_shared() ? index != 0 && cell_read(&ledger_member(index)->state) != MEMBER_FREE
                              : index == ledger.self;
}

static const char *check_row(struct audit *audit, uint32_t index)
{
    const struct ledger_row *row = ledger_row(index);
    struct row_holder holder = row_holder(row);
    uint32_t slot = cell_read(&row->group);
    uint32_t state = state_at(slot);
    uint64_t bytes = wide_read(&row->bytes);

    if (holder.kind == ROW_FREE)
        return cell_read(&row->holder) == 0 && bytes == 0 ? NULL : "a free row is not empty";
    if (holder.kind >= ROW_KIND_COUNT)
        return "a row's kind is unknown";
    if (!is_member(holder.member) || holder.payer == holder.member || holder.payer > MEMBERS_MAX ||
        (holder.payer != 0 && (!row_kind_is_inherited(holder.kind) || !is_member(holder.payer))))
        return "a row belongs to no process";
    if (state == GROUP_FREE || (holder.kind == ROW_HOME && state != GROUP_LIVE))
        return "a row is on no group";
    if (bytes > (holder.kind == ROW_HOME || state == GROUP_RESERVED ? 0 : USAGE_MAX_BYTES))
        return "a row's bytes are out of range";

    audit->rows_in_use++;
    audit->heir_rows[holder.payer]++;
    tally_at(audit, slot)->users++;
    tally_at(audit, slot)->homes += holder.kind == ROW_HOME;
    FOR_EACH_LEVEL (level, bytes != 0 && row_is_billed(holder) ? slot : 0)
        tally_at(audit, level)->bytes[holder.kind] += bytes;
    return NULL;
}

/* Each row names one previous row, so a list that agrees with those links has no loop. */
static const char *check_members(const struct audit *audit)
{
    uint32_t unseen = audit->rows_in_use;

    for (uint32_t member = 0; member < ledger_member_count(); member++) {
        const struct ledger_member *record = ledger_member(member);

        if (cell_read(&record->state) > (member == 0 ? MEMBER_FREE : MEMBER_LINGERING))
            return "a process's state is unknown";
        for (uint32_t previous = 0, index = cell_read(&record->first_row); index != 0;) {
            const struct ledger_row *row = ledger_row(index);

            if (unseen-- == 0 || row_holder(row).member != member ||
                cell_read(&row->previous) != previous)
                return "a process's list of rows is damaged";
            previous = index;
            index = cell_read(&row->next);
        }
        if (member != 0 && cell_read(&record->heir_row_count) != audit->heir_rows[member])
            return "a process's count of inherited rows is wrong";
    }
    return unseen == 0 ? NULL : "a row is on no process's list";
}

/* Free slots are checked too, because a new group starts from the counts left in its slot. */
static const char *check_counts(const struct tally *tally, uint32_t slot)
{
    const struct ledger_group *group = ledger_group(slot);
    const uint64_t *bytes = tally->bytes;

    if (wide_read(&group->usage) !=
            bytes[ROW_OBJECTS] + bytes[ROW_OWN_OBJECTS] + bytes[ROW_EXPLICIT] ||
        wide_read(&group->explicit_bytes) != bytes[ROW_EXPLICIT] ||
        wide_read(&group->unmanaged_bytes) != bytes[ROW_UNMANAGED])
        return "a group's usage is not the sum of its rows";
    if (wide_read(&ledger_annex(slot)->footprint_adjustment) !=
        bytes[ROW_PAGES] - bytes[ROW_OWN_OBJECTS])
        return "a group's footprint is not the sum of its rows";
    if (cell_read(&group->users) != tally->users || cell_read(&group->homes) != tally->homes)
        return "a group's count of users is wrong";
    if (cell_read(&group->dying_descendants) != tally->dying_descendants)
        return "a group's count of removed descendants is wrong";
    if ((cell_read(&group->first_child) != 0) != tally->has_live_child)
        return "a ring of siblings is broken";
    if (state_at(slot) != GROUP_FREE && tally->users == 0 && group_ends_with_last_user(slot))
        return "a group was left behind";
    return NULL;
}

static const char *check_buckets(const struct audit *audit)
{
    uint32_t unseen = audit->groups_in_state[GROUP_LIVE] - 1; /* The root has no name. */

    for (uint32_t bucket = 0; bucket < NAME_BUCKETS; bucket++) {
        for (uint32_t slot = cell_read(&ledger.buckets[bucket]); slot != 0;) {
            if (unseen-- == 0 || slot == ROOT_GROUP || state_at(slot) != GROUP_LIVE ||
                load_acquire(&ledger_group(slot)->name_hash) % NAME_BUCKETS != bucket)
                return "the index of names is damaged";
            slot = cell_read(&ledger_group(slot)->next_in_bucket);
        }
    }
    return unseen == 0 ? NULL : "the index of names lacks a group";
}

/* If a free list ends after exactly as many steps as there are free records, it has them all. */
static const char *check_free_lists(const struct audit *audit)
{
    uint32_t slot = cell_read(&ledger.header->first_free_group);
    uint32_t index = cell_read(&ledger.header->first_free_row);

    for (uint32_t left = audit->groups_in_state[GROUP_FREE]; left > 0; left--) {
        if (ledger_group(slot) == ledger_group(0) || state_at(slot) != GROUP_FREE)
            return "the list of free groups is damaged";
        slot = cell_read(&ledger_group(slot)->next_sibling);
    }
    for (uint32_t seen = audit->rows_in_use + 1; seen < ledger_row_count(); seen++) {
        if (ledger_row(index) == ledger_row(0) || cell_read(&ledger_row(index)->holder) != 0)
            return "the list of free rows is damaged";
        index = cell_read(&ledger_row(index)->next);
    }
    return slot == 0 && index == 0 ? NULL : "a free list does not end";
}

/* With no memory for its tallies, it finds no fault. */
static const char *check_every_record(void)
{
    uint32_t group_count = ledger_group_count();
    size_t bytes = sizeof(struct audit) + group_count * sizeof(struct tally);
    struct audit *audit = os_map(bytes, 0, HUGE_NEVER);
    const char *fault = NULL;

    if (audit == NULL)
        return NULL;
    audit->group_count = group_count;
    for (uint32_t slot = ROOT_GROUP; fault == NULL && slot < group_count; slot++)
        fault = check_group(audit, slot);
    for (uint32_t index = 1; fault == NULL && index < ledger_row_count(); index++)
        fault = check_row(audit, index);
    if (fault == NULL && ledger_is_shared())
        fault = check_members(audit);
    for (uint32_t slot = ROOT_GROUP; fault == NULL && slot < group_count; slot++)
        fault = check_counts(&audit->tallies[slot], slot);
    if (fault == NULL)
        fault = check_buckets(audit);
    if (fault == NULL)
        fault = check_free_lists(audit);
    os_unmap(audit, bytes);
    return fault;
}

const char *ledger_check(bool thorough)
{
    struct txn txn;

    txn_begin_read(&txn);

    const char *fault = check_header();

    if (fault == NULL && thorough)
        fault = check_every_record();
    return txn_is_current(&txn) ? fault : NULL;
}
