#include "alloc/profile/sites.h"

#include "accounting/ledger/group.h"
#include "alloc/profile/board.h"
#include "alloc/profile/sample_file.h"

#include <string.h>

#define FOR_EACH_RECORDED_LEVEL(level, offset)                                                     \
    for (struct profile_group * (level) = record_at(offset); (void *)(level) != sample_file;       \
         (level) = record_at((level)->parent))

static uint64_t group_key(uint32_t slot)
{
    return key_mix(PROFILE_GROUP, group_handle(slot));
}

/* The name is copied, so that it outlives the group. */
static uint32_t add_group(uint32_t slot, uint32_t parent)
{
    const struct ledger_group *source = ledger_group(slot);
    const struct profile_group *above = record_at(parent);
    struct profile_group *group = record_begin(group_key(slot), sizeof(*group));

    if (group == NULL)
        return 0;
    group->handle = group_handle(slot);
    group->parent = parent;
    group->depth = parent == 0 ? 0 : above->depth + 1;
    for (size_t i = 0; i < NAME_WORDS; i++) {
        uint64_t word = load_acquire(&source->name[i]);

        memcpy(group->name + i * sizeof(word), &word, sizeof(word));
    }
    group->path_key = key_mix_bytes(parent == 0 ? PROFILE_GROUP : above->path_key, group->name,
                                    profile_stem_length(group->name));
    return record_publish(PROFILE_GROUP);
}

static uint32_t group_record(uint32_t slot)
{
    uint32_t missing[CGM_DEPTH_MAX + 1];
    size_t count = 0;
    uint32_t offset = 0;

    FOR_EACH_LEVEL (level, slot) {
        if ((offset = record_find(group_key(level))) != 0)
            break;
        missing[count++] = level;
    }
    while (count != 0 && (offset = add_group(missing[--count], offset)) != 0)
        continue;
    return offset;
}

uint32_t site_record(uint32_t slot, const uint64_t *frames, uint32_t frame_count)
{
    uint64_t key = key_mix(group_key(slot), PROFILE_SITE);

    for (uint32_t i = 0; i < frame_count; i++)
        key = key_mix(key, frames[i]);

    uint32_t offset = record_find(key);
    uint32_t group = offset != 0 ? 0 : group_record(slot);

    if (group == 0)
        return offset;

    struct profile_site *site = record_begin(
        key, profile_site_bytes(frame_count, ((struct profile_group *)record_at(group))->depth));

    if (site == NULL)
        return 0;
    site->group = group;
    site->frame_count = frame_count;
    memcpy(site->frames, frames, frame_count * sizeof(*frames));
    return record_publish(PROFILE_SITE);
}

void sites_note_refusal(uint32_t slot)
{
    uint32_t offset = group_record(slot);

    if (offset == 0 && sites_sweep())
        offset = group_record(slot);
    FOR_EACH_RECORDED_LEVEL (level, offset) {
        level->own_refusals += level == record_at(offset);
        board_catch_up(level);
        board_note_refusal(level);
    }
}

void site_add(uint32_t offset, struct profile_amount amount)
{
    struct profile_site *site = record_at(offset);

    if (offset == 0) {
        sample_file->lost_bytes += amount.bytes;
        return;
    }
    FOR_EACH_RECORDED_LEVEL (level, site->group) {
        board_catch_up(level);
        for (unsigned moment = 0; moment < PROFILE_MOMENTS; moment++) {
            if (level->moments[moment] >= site->changed)
                *profile_saved(site, level, moment) = site->live;
        }
    }

    /* In this order, a kill between any two stores leaves every moment right. */
    compiler_barrier();
    site->changed = ++sample_file->clock;
    compiler_barrier();
    site->live.bytes += amount.bytes;
    site->live.count += amount.count;
    compiler_barrier();
    FOR_EACH_RECORDED_LEVEL (level, site->group)
        board_add(level, amount.bytes);
}

/* ---- Sweeping ---- */

/* A group is forgotten, with its moments, once it has been removed and holds nothing. */
static bool is_remembered(const struct profile_group *group)
{
    uint32_t slot = handle_slot(group->handle);

    return group->live_bytes != 0 ||
           (group_handle(slot) == group->handle && group_is_live(ledger_group(slot)));
}

static bool is_needed(struct profile_site *site)
{
    FOR_EACH_RECORDED_LEVEL (level, site->group) {
        for (unsigned moment = 0; moment < PROFILE_MOMENTS; moment++) {
            if (profile_amount_at(site, level, moment).count != 0 && is_remembered(level))
                return true;
        }
    }
    return site->live.count != 0;
}

static void keep_if_needed(struct profile_record *record)
{
    struct profile_site *site = (void *)record;
    uint32_t group = 0;

    if (name_readers != 0 && (record->kind == PROFILE_MODULE || record->kind == PROFILE_FUNCTION))
        record->epoch = next_epoch();
    if (record->kind == PROFILE_GROUP && is_remembered((void *)record))
        group = (uint32_t)((char *)record - (char *)sample_file);
    if (record->kind == PROFILE_SITE && is_needed(site)) {
        group = site->group;
        record->epoch = next_epoch();
        for (uint32_t i = 0; i < site->frame_count; i++) {
            struct profile_record *module = record_at(profile_frame_module(site->frames[i]));

            if ((void *)module != sample_file)
                module->epoch = next_epoch();
        }
    }
    FOR_EACH_RECORDED_LEVEL (level, group)
        level->record.epoch = next_epoch();
}

/* So that the totals of what was ever allocated stay right. */
static void bequeath(uint32_t group, struct profile_amount amount)
{
    FOR_EACH_RECORDED_LEVEL (level, group) {
        if (level->record.epoch == next_epoch()) {
            level->swept.bytes += amount.bytes;
            level->swept.count += amount.count;
            return;
        }
    }
}

static void keep_what_is_needed(void)
{
    FOR_EACH_RECORD (record)
        keep_if_needed(record);
    FOR_EACH_RECORD (record) {
        const struct profile_site *site = (void *)record;
        const struct profile_group *group = (void *)record;

        if (record->kind == PROFILE_SITE && record->epoch != next_epoch())
            bequeath(site->group, site->allocated);
        if (record->kind == PROFILE_GROUP && record->epoch != next_epoch())
            bequeath(group->parent, group->swept);
    }
}

bool sites_sweep(void)
{
    return records_sweep(keep_what_is_needed);
}
