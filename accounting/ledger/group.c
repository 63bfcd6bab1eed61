#include "accounting/ledger/group.h"

#include "base/name.h"

#include <errno.h>
#include <string.h>

/* Names are stored and compared as words, because readers may race with a slot's reuse. */
union name {
    char text[CGM_NAME_MAX + 1];
    uint64_t words[NAME_WORDS];
};

static union name name_from(const char *text, size_t length)
{
    union name name = {.words = {0}};

    memcpy(name.text, text, length);
    return name;
}

static union name name_of(const struct ledger_group *group)
{
    union name name;

    for (size_t i = 0; i < NAME_WORDS; i++)
        name.words[i] = load_acquire(&group->name[i]);
    name.text[CGM_NAME_MAX] = '\0';
    return name;
}

/* Part of the file format. */
static uint32_t hash_name(uint32_t parent, const union name *name)
{
    uint64_t hash = parent;

    for (size_t i = 0; i < NAME_WORDS; i++) {
        hash = (hash ^ name->words[i]) * GOLDEN_RATIO_64;
        hash ^= hash >> 32;
    }
    return (uint32_t)hash;
}

static struct cell *bucket_of(uint32_t hash)
{
    return &ledger.buckets[hash % NAME_BUCKETS];
}

/* Ends a walk along links that a concurrent change, or damage, has tied into a loop. */
static bool may_step(const struct txn *txn, uint32_t *step_count)
{
    return (*step_count)++ < ledger_group_count() && txn_is_current(txn);
}

static uint32_t child_named(const struct txn *txn, uint32_t parent, const union name *name)
{
    uint32_t hash = hash_name(parent, name);
    uint32_t slot = cell_read(bucket_of(hash));

    for (uint32_t steps = 0; slot != 0 && may_step(txn, &steps);) {
        const struct ledger_group *group = ledger_group(slot);

        if (load_acquire(&group->name_hash) == hash && group_parent(slot) == parent) {
            union name found = name_of(group);

            if (memcmp(found.words, name->words, sizeof(found.words)) == 0)
                return slot;
        }
        slot = cell_read(&group->next_in_bucket);
    }
    return 0;
}

struct ledger_group *group_resolve(cgm_group handle)
{
    struct ledger_group *group = ledger_group(handle_slot(handle));

    return group_is_live(group) && wide_read(&group->serial) == handle >> SLOT_BITS ? group : NULL;
}

bool group_exists(cgm_group handle)
{
    cgm_group parent;

    return group_get_parent(handle, &parent) != ENOENT;
}

bool group_is_within(uint32_t slot, uint32_t ancestor)
{
    FOR_EACH_LEVEL (level, slot) {
        if (level == ancestor)
            return true;
    }
    return false;
}

cgm_group group_survivor(uint32_t slot)
{
    FOR_EACH_LEVEL (level, slot) {
        if (group_is_live(ledger_group(level)))
            return group_handle(level);
    }
    return group_handle(ROOT_GROUP);
}

int group_get_parent(cgm_group handle, cgm_group *parent)
{
    int error = 0;

    TXN_READ (txn) {
        uint32_t slot = group_parent(handle_slot(handle));

        error = group_resolve(handle) == NULL ? ENOENT : slot == 0 ? ESRCH : 0;
        *parent = group_handle(slot);
    }
    return error;
}

/* Follows one component of a path. */
static int step(cgm_group *at, const char *component, size_t length)
{
    if (length <= 1 && memcmp(component, ".", length) == 0)
        return 0;
    if (length == 2 && memcmp(component, "..", 2) == 0)
        return handle_slot(*at) == ROOT_GROUP ? 0 : group_get_parent(*at, at);

    int error = name_check(component, length);

    if (error != 0)
        return error;

    union name name = name_from(component, length);
    cgm_group parent = *at;
    uint32_t slot = 0;

    TXN_READ (txn) {
        slot = group_resolve(parent) == NULL ? 0 : child_named(&txn, handle_slot(parent), &name);
        *at = group_handle(slot);
    }
    return slot == 0 ? ENOENT : 0;
}

int group_find(cgm_group from, const char *path, cgm_group *found)
{
    int error = group_exists(from) ? 0 : ENOENT;

    *found = *path == '/' ? group_handle(ROOT_GROUP) : from;
    while (error == 0 && *path != '\0') {
        size_t length = strcspn(path, "/");

        error = step(found, path, length);
        path += length + (path[length] == '/');
    }
    return error;
}

/* The child after `cursor`, or the first child if the cursor's group is gone. */
static int child_after(cgm_group parent, cgm_group cursor, cgm_group *child)
{
    const struct ledger_group *sibling = group_resolve(cursor);
    uint32_t first = cell_read(&ledger_group(handle_slot(parent))->first_child);
    uint32_t next = sibling != NULL ? cell_read(&sibling->next_sibling) : first;

    *child = group_handle(next);
    if (group_resolve(parent) == NULL)
        return ENOENT;
    if (sibling != NULL && group_parent(handle_slot(cursor)) != handle_slot(parent))
        return EINVAL;
    if (sibling != NULL && (next == first || *child <= cursor))
        return ECHILD;
    return group_resolve(*child) == NULL ? ECHILD : 0;
}

/* Newer groups have larger handles, so a walk that lost its place can restart and skip ahead. */
int group_next_child(cgm_group parent, cgm_group previous, cgm_group *child)
{
    int error = 0;

    for (cgm_group cursor = previous;; cursor = *child) {
        TXN_READ (txn)
            error = child_after(parent, cursor, child);
        if (error != 0 || *child > previous)
            return error;
    }
}

cgm_group group_next_in_subtree(cgm_group top, cgm_group group)
{
    cgm_group previous = 0;
    cgm_group next;

    for (unsigned climbs = 0; group_next_child(group, previous, &next) != 0; climbs++) {
        previous = group;
        if (group == top || climbs > CGM_DEPTH_MAX || group_get_parent(previous, &group) != 0)
            return 0;
    }
    return next;
}

/*
 * Names never change and handles are never reused, so if the group is there both before and
 * after, all that was read in between is its own.
 */
int group_add_name(cgm_group handle, struct text *text, bool whole_path)
{
    uint32_t levels[CGM_DEPTH_MAX + 1];
    size_t count = 0;

    if (!group_exists(handle))
        return ENOENT;
    FOR_EACH_LEVEL (level, handle_slot(handle)) {
        if (count == 0 || (whole_path && level != ROOT_GROUP))
            levels[count++] = level;
    }
    while (count > 0) {
        union name name = name_of(ledger_group(levels[--count]));

        text_add(text, "%s%s", whole_path ? "/" : "", name.text);
    }
    return group_exists(handle) ? 0 : ENOENT;
}

int group_reserve(struct txn *txn, uint32_t *slot)
{
    struct ledger_header *header = ledger.header;
    struct ledger_group *group;

    *slot = cell_read(&header->first_free_group);
    if (*slot != 0) {
        group = ledger_group(*slot);
        txn_write(txn, &header->first_free_group, cell_read(&group->next_sibling));
    } else {
        *slot = ledger_group_count();

        int error = ledger_back_group(*slot);

        if (error != 0)
            return error;
        group = ledger_group_unchecked(*slot);
        txn_write(txn, &header->group_count, *slot + 1);
    }
    txn_write(txn, &group->state, GROUP_RESERVED);
    txn_write(txn, &group->users, 1);
    return 0;
}

void group_set_annex(uint32_t slot, const struct group_annex *from)
{
    _Atomic uint64_t *words = (void *)ledger_annex(slot);

    for (size_t i = sizeof(struct wide_cell) / sizeof(*words); i < sizeof(*from) / sizeof(*words);
         i++) {
        uint64_t word = load_acquire((const _Atomic uint64_t *)from + i);

        if (load_acquire(&words[i]) != word)
            store_release(&words[i], word);
    }
}

bool group_count_towards_failure(uint32_t slot)
{
    _Atomic uint64_t *left = &ledger_annex(slot)->fail_nth;
    uint64_t seen = load_relaxed(left);

    while (seen != 0 && !atomic_compare_exchange_weak(left, &seen, seen - 1))
        continue;
    return seen == 1;
}

/* The stores release, so a reader that sees a new value also sees that the version has moved. */
void group_fill_in(uint32_t slot, uint32_t parent, const char *name_text, bool persist)
{
    struct ledger_group *group = ledger_group(slot);
    union name name = name_from(name_text, strlen(name_text));
    unsigned depth = parent == 0 ? 0 : load_acquire(&ledger_group(parent)->depth) + 1U;

    debug_assert(cell_read(&group->state) == GROUP_RESERVED);
    for (unsigned i = 0; i < SETTING_COUNT; i++)
        store_release(&group->settings[i], i == SETTING_HIGH || i == SETTING_MAX ? UINT64_MAX : 0);
    for (unsigned i = 0; i < OPTION_COUNT; i++)
        store_release(&group->options[i], (uint8_t)(i == OPTION_PERSIST && persist));
    for (unsigned i = 0; i < EVENT_COUNT; i++) {
        store_release(&group->events[i], 0);
        store_release(&group->local_events[i], 0);
    }
    for (unsigned i = 0; i < NAME_WORDS; i++)
        store_release(&group->name[i], name.words[i]);
    group_set_annex(slot, &(struct group_annex){0});
    store_release(&group->peak, 0);
    store_release(&group->parent, parent);
    store_release(&group->depth, (uint16_t)depth);
    store_release(&group->name_hash, hash_name(parent, &name));
}

static void join_siblings(struct txn *txn, uint32_t slot, struct ledger_group *parent)
{
    struct ledger_group *group = ledger_group(slot);
    uint32_t first = cell_read(&parent->first_child);
    uint32_t last = cell_read(&ledger_group(first)->previous_sibling);

    if (first == 0) {
        first = last = slot;
        txn_write(txn, &parent->first_child, slot);
    } else {
        txn_write(txn, &ledger_group(last)->next_sibling, slot);
        txn_write(txn, &ledger_group(first)->previous_sibling, slot);
    }
    txn_write(txn, &group->next_sibling, first);
    txn_write(txn, &group->previous_sibling, last);
}

int group_link(struct txn *txn, uint32_t slot, cgm_group parent_handle)
{
    struct ledger_group *group = ledger_group(slot);
    struct ledger_group *parent = group_resolve(parent_handle);
    struct cell *bucket = bucket_of(load_relaxed(&group->name_hash));
    uint64_t serial = wide_read(&ledger.header->last_serial) + 1;
    union name name = name_of(group);

    txn_assert(txn, cell_read(&group->state) == GROUP_RESERVED);
    if (parent == NULL)
        return ENOENT;
    if (load_relaxed(&group->depth) > CGM_DEPTH_MAX)
        return EMLINK;
    if (child_named(txn, handle_slot(parent_handle), &name) != 0)
        return EEXIST;

    txn_write_wide(txn, &ledger.header->last_serial, serial);
    txn_write_wide(txn, &group->serial, serial);
    txn_write(txn, &group->reserve_is_open, false);
    txn_write(txn, &group->next_in_bucket, cell_read(bucket));
    txn_write(txn, bucket, slot);
    join_siblings(txn, slot, parent);
    txn_add(txn, &parent->users, 1);
    txn_write(txn, &group->state, GROUP_LIVE);
    return 0;
}

static void unlink_group(struct txn *txn, uint32_t slot)
{
    const struct ledger_group *group = ledger_group(slot);
    struct ledger_group *parent = ledger_group(group_parent(slot));
    uint32_t next = cell_read(&group->next_sibling);
    uint32_t previous = cell_read(&group->previous_sibling);
    struct cell *link = bucket_of(load_acquire(&group->name_hash));

    if (cell_read(&parent->first_child) == slot)
        txn_write(txn, &parent->first_child, next == slot ? 0 : next);
    if (next != slot) {
        txn_write(txn, &ledger_group(previous)->next_sibling, next);
        txn_write(txn, &ledger_group(next)->previous_sibling, previous);
    }
    for (uint32_t steps = 0; cell_read(link) != slot;) {
        if (cell_read(link) == 0 || !may_step(txn, &steps))
            return;
        link = &ledger_group(cell_read(link))->next_in_bucket;
    }
    txn_write(txn, link, cell_read(&group->next_in_bucket));
}

static void count_dying(struct txn *txn, uint32_t slot, int32_t delta)
{
    FOR_EACH_LEVEL (level, group_parent(slot))
        txn_add(txn, &ledger_group(level)->dying_descendants, delta);
}

static int try_remove(struct txn *txn, cgm_group handle, uint32_t users_max)
{
    struct ledger_group *group = group_resolve(handle);
    uint32_t slot = handle_slot(handle);

    if (group == NULL)
        return ENOENT;
    if (slot == ROOT_GROUP || cell_read(&group->first_child) != 0 ||
        cell_read(&group->homes) != 0 || cell_read(&group->users) > users_max)
        return EBUSY;
    unlink_group(txn, slot);
    count_dying(txn, slot, 1);
    txn_write(txn, &group->state, GROUP_REMOVED);
    txn_add(txn, &ledger.header->removal_count, 1);
    return 0;
}

int group_remove(cgm_group handle, uint32_t users_max)
{
    int error = 0;

    TXN_WRITE (txn, error)
        error = try_remove(&txn, handle, users_max);
    return error;
}

bool group_ends_with_last_user(uint32_t slot)
{
    const struct ledger_group *group = ledger_group(slot);

    return !group_is_live(group) || (ledger_is_shared() && !group_option(group, OPTION_PERSIST));
}

/* The parent's count of users is left to the caller, whose row moves there. */
void group_free(struct txn *txn, uint32_t slot)
{
    struct ledger_group *group = ledger_group(slot);

    txn_assert(txn, cell_read(&group->state) != GROUP_FREE && cell_read(&group->users) == 1);
    if (group_is_live(group))
        unlink_group(txn, slot);
    else if (cell_read(&group->state) == GROUP_REMOVED)
        count_dying(txn, slot, -1);
    txn_write(txn, &group->state, GROUP_FREE);
    txn_write(txn, &group->users, 0);
    txn_write(txn, &group->next_sibling, cell_read(&ledger.header->first_free_group));
    txn_write(txn, &ledger.header->first_free_group, slot);
}

static void set_if_zero(_Atomic uint64_t *word, uint64_t value)
{
    atomic_compare_exchange_strong(word, &(uint64_t){0}, value);
}

/* Safe to repeat late: a written cell is never zero again, and the other values never change. */
void group_format_ledger(void)
{
    struct ledger_header *header = ledger.header;
    struct ledger_group *root = ledger_group_unchecked(ROOT_GROUP);
    union name name = name_from("", 0);

    store_release(&root->options[OPTION_PERSIST], true);
    store_release(&root->name_hash, hash_name(0, &name));
    set_if_zero(&root->serial.low.word, 1);
    set_if_zero(&header->group_count.word, ROOT_GROUP + 1);
    set_if_zero(&header->row_count.word, 1);
    set_if_zero(&header->member_count.word, 1);
    set_if_zero(&header->last_serial.low.word, 1);
    if (group_is_live(root))
        return;

    /* A process that stalls here and resumes later can at worst lift a limit of 0 on the root. */
    set_if_zero(&root->settings[SETTING_HIGH], UINT64_MAX);
    set_if_zero(&root->settings[SETTING_MAX], UINT64_MAX);
    set_if_zero(&root->state.word, GROUP_LIVE);
}

bool group_name_is_intact(uint32_t slot)
{
    const struct ledger_group *group = ledger_group(slot);
    union name name = name_of(group);

    return hash_name(group_parent(slot), &name) == load_acquire(&group->name_hash) &&
           (slot == ROOT_GROUP || name_check(name.text, strlen(name.text)) == 0);
}
