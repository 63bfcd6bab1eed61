/*
 * group.h: the tree of groups: names, links, and the life of a slot.
 *
 * A slot is reused only when it has no users, and a child is a user of its parent. So whoever
 * holds a row on a group may read that group and its ancestors with no transaction.
 * Functions that return int give 0 or an error number.
 */
#ifndef ACCOUNTING_LEDGER_GROUP_H
#define ACCOUNTING_LEDGER_GROUP_H

#include "accounting/ledger/txn.h"
#include "base/text.h"

/* Visits `slot`, then each ancestor. Bounded even if the ledger is changing or damaged. */
#define FOR_EACH_LEVEL(level, slot)                                                                \
    for (uint32_t level = (slot), level##_count = 0;                                               \
         (level) != 0 && level##_count <= CGM_DEPTH_MAX;                                           \
         (level) = group_parent(level), level##_count++)

static inline uint32_t handle_slot(cgm_group handle)
{
    return (uint32_t)(handle % (1U << SLOT_BITS));
}

static inline cgm_group group_handle(uint32_t slot)
{
    return wide_read(&ledger_group(slot)->serial) << SLOT_BITS | slot;
}

static inline uint32_t group_parent(uint32_t slot)
{
    return load_acquire(&ledger_group(slot)->parent);
}

static inline bool group_is_live(const struct ledger_group *group)
{
    return cell_read(&group->state) == GROUP_LIVE;
}

/* Live or a tombstone: it has a parent, and counts among that parent's users. */
static inline bool group_is_linked(const struct ledger_group *group)
{
    uint32_t state = cell_read(&group->state);

    return state == GROUP_LIVE || state == GROUP_REMOVED;
}

static inline uint64_t group_setting(const struct ledger_group *group, enum group_setting setting)
{
    return load_acquire(&group->settings[setting]);
}

/* Read whole, so not for use inside a transaction. */
static inline uint64_t group_usage(uint32_t slot)
{
    return txn_read_wide(&ledger_group(slot)->usage);
}

static inline unsigned option_highest(enum group_option option)
{
    return option == OPTION_AT_MAX ? CGM_AT_MAX_OVERDRAW : 1;
}

static inline unsigned group_option(const struct ledger_group *group, enum group_option option)
{
    return load_acquire(&group->options[option]);
}

static inline uint64_t group_bound(uint32_t slot, enum group_bound bound)
{
    return ~load_acquire(&ledger_annex(slot)->inverted_bounds[bound]);
}

static inline bool group_has_mark(uint32_t slot, enum group_mark mark)
{
    return load_acquire(&ledger_annex(slot)->marks[mark]) != 0;
}

/* UINT64_MAX if the group has none, or was removed. */
static inline uint64_t group_footprint_max(uint32_t slot)
{
    uint64_t max = group_bound(slot, BOUND_FOOTPRINT);

    return max == UINT64_MAX || group_is_live(ledger_group(slot)) ? max : UINT64_MAX;
}

/* The group itself or its nearest ancestor that has a footprint.max, or 0. */
static inline uint32_t group_nearest_footprint_max(uint32_t slot)
{
    FOR_EACH_LEVEL (level, slot) {
        if (group_footprint_max(level) != UINT64_MAX)
            return level;
    }
    return 0;
}

/* 0 if the group is not counting, or was removed. */
static inline uint64_t group_fail_nth(uint32_t slot)
{
    uint64_t count = load_acquire(&ledger_annex(slot)->fail_nth);

    return count == 0 || group_is_live(ledger_group(slot)) ? count : 0;
}

/* Whether the group was removed by a kill, or had been removed from a group that was. */
static inline bool group_is_killed(uint32_t slot)
{
    FOR_EACH_LEVEL (level, slot) {
        if (group_is_live(ledger_group(level)))
            break;
        if (group_has_mark(level, MARK_KILLED))
            return true;
    }
    return false;
}

/* Where a thread starts if its creator is in `slot`: outside every group that is not inherited. */
static inline uint32_t group_for_new_thread(uint32_t slot)
{
    uint32_t start = slot;

    FOR_EACH_LEVEL (level, slot) {
        if (group_has_mark(level, MARK_NO_INHERIT))
            start = level == ROOT_GROUP ? ROOT_GROUP : group_parent(level);
    }
    return start;
}

/* A limit is a setting or, numbered on from there, a bound. */
static inline uint64_t group_limit(uint32_t slot, unsigned limit)
{
    return limit < SETTING_COUNT ? group_setting(ledger_group(slot), limit)
                                 : group_bound(slot, limit - SETTING_COUNT);
}

/* For these two, the caller holds a row on the group. */
static inline void group_set_limit(uint32_t slot, unsigned limit, uint64_t bytes)
{
    if (limit < SETTING_COUNT)
        store_release(&ledger_group(slot)->settings[limit], bytes);
    else
        store_release(&ledger_annex(slot)->inverted_bounds[limit - SETTING_COUNT], ~bytes);
}

static inline void group_set_mark(uint32_t slot, enum group_mark mark, bool is_set)
{
    store_release(&ledger_annex(slot)->marks[mark], is_set);
}

/* Takes all but the counter from `from`. It writes only what differs, so zeros take no memory. */
void group_set_annex(uint32_t slot, const struct group_annex *from);

/* Counts one allocation of a group that has a fail_nth. True if this is the one to refuse. */
bool group_count_towards_failure(uint32_t slot);

/* The live group behind a handle, or NULL. Call it in a transaction, or hold a row. */
struct ledger_group *group_resolve(cgm_group handle);

bool group_exists(cgm_group handle);
bool group_is_within(uint32_t slot, uint32_t ancestor);

/* The nearest live group at or above a slot that the caller keeps in use. */
cgm_group group_survivor(uint32_t slot);

int group_get_parent(cgm_group handle, cgm_group *parent);
int group_find(cgm_group from, const char *path, cgm_group *found);
int group_next_child(cgm_group parent, cgm_group previous, cgm_group *child);
int group_add_name(cgm_group handle, struct text *text, bool whole_path);

/* Parents come before their children. 0 after the last. */
cgm_group group_next_in_subtree(cgm_group top, cgm_group group);

/*
 * The caller must hold a row on the group; releasing the last row frees the slot. EBUSY if it has
 * more than `users_max` users.
 */
int group_remove(cgm_group handle, uint32_t users_max);

/* Sets up the tables and the root. Several processes may run it, even once the ledger is used. */
void group_format_ledger(void);

/* The steps of a slot's life. row.c takes them in the transactions that open and close rows. */
int group_reserve(struct txn *txn, uint32_t *slot);
void group_fill_in(uint32_t slot, uint32_t parent, const char *name, bool persist);
int group_link(struct txn *txn, uint32_t slot, cgm_group parent);
bool group_ends_with_last_user(uint32_t slot);
void group_free(struct txn *txn, uint32_t slot);

/* Whether a group's name is well formed, and it and the parent still match their hash. */
bool group_name_is_intact(uint32_t slot);

#endif
