#include "cli/profile/reader.h"

#include "cli/common/groups.h"
#include "cli/common/numbers.h"
#include "cli/profile/memory.h"

#include <stdio.h>

#define FOR_EACH_RECORD(offset, file)                                                              \
    for (uint32_t offset = sizeof(*(file)); (offset) < (file)->used_bytes;                         \
         (offset) += ((struct profile_record *)at(file, offset))->bytes)

static void *at(struct profile_header *file, uint32_t offset)
{
    return (char *)file + offset;
}

/* ---- Checking ---- */

const char *reader_check_header(const struct profile_header *header, uint64_t file_bytes)
{
    static char newer[96];

    if (memcmp(header->magic, PROFILE_MAGIC, lesser(file_bytes, PROFILE_MAGIC_BYTES)) != 0)
        return "it is not a sample file";
    if (file_bytes >= offsetof(struct profile_header, pid) && header->format > PROFILE_FORMAT) {
        snprintf(newer, sizeof(newer), "it has format %u, and needs a newer cgmalloc",
                 header->format);
        return newer;
    }
    if (file_bytes < sizeof(*header) || file_bytes < header->file_bytes)
        return "it is truncated";
    if (header->format == 0 || header->file_bytes > PROFILE_FILE_BYTES_MAX ||
        header->used_bytes > header->file_bytes || header->used_bytes < sizeof(*header) ||
        header->used_bytes % 8 != 0 || header->interval_bytes == 0)
        return "it is damaged";
    return NULL;
}

/* `kinds` has a byte for each 8 of the file, which is set where a sound record starts. */
static bool is_earlier(const uint8_t *kinds, uint32_t offset, uint32_t before, unsigned kind)
{
    return offset < before && offset % 8 == 0 && kinds[offset / 8] == kind;
}

static bool is_sound_group(struct profile_header *file, const uint8_t *kinds, uint32_t offset)
{
    const struct profile_group *group = at(file, offset);

    if (group->record.bytes != sizeof(*group) || group->name[CGM_NAME_MAX] != '\0')
        return false;
    if (group->parent == 0)
        return group->depth == 0;
    return is_earlier(kinds, group->parent, offset, PROFILE_GROUP) &&
           group->depth <= CGM_DEPTH_MAX &&
           group->depth == ((struct profile_group *)at(file, group->parent))->depth + 1;
}

static bool is_sound_site(struct profile_header *file, const uint8_t *kinds, uint32_t offset)
{
    const struct profile_site *site = at(file, offset);

    if (site->record.bytes < sizeof(*site) || site->frame_count > PROFILE_FRAMES_MAX ||
        !is_earlier(kinds, site->group, offset, PROFILE_GROUP))
        return false;

    const struct profile_group *group = at(file, site->group);
    bool is_sound = site->record.bytes == profile_site_bytes(site->frame_count, group->depth);

    for (uint32_t i = 0; is_sound && i < site->frame_count; i++) {
        uint32_t module = profile_frame_module(site->frames[i]);

        is_sound = module == 0 || is_earlier(kinds, module, offset, PROFILE_MODULE);
    }
    return is_sound;
}

static bool is_sound_record(struct profile_header *file, const uint8_t *kinds, uint32_t offset)
{
    const struct profile_record *record = at(file, offset);

    if (record->bytes % 8 != 0 || record->bytes > file->used_bytes - offset)
        return false;
    if (record->kind == PROFILE_GROUP)
        return is_sound_group(file, kinds, offset);
    if (record->kind == PROFILE_SITE)
        return is_sound_site(file, kinds, offset);

    const struct profile_module *module = at(file, offset);

    return record->kind == PROFILE_MODULE && record->bytes > sizeof(*module) &&
           module->build_id_bytes <= PROFILE_BUILD_ID_MAX &&
           ((const char *)record)[record->bytes - 1] == '\0';
}

static bool is_sound_file(struct profile_header *file)
{
    uint8_t *kinds = must(calloc(file->used_bytes / 8, 1));
    bool is_sound = true;

    FOR_EACH_RECORD (offset, file) {
        if (!(is_sound = is_sound_record(file, kinds, offset)))
            break;
        kinds[offset / 8] = (uint8_t)((struct profile_record *)at(file, offset))->kind;
    }
    free(kinds);
    return is_sound;
}

/* ---- Choosing ---- */

static bool is_wanted(const char *path, const char *wanted)
{
    size_t length = strlen(path), wanted_length = strlen(wanted);

    if (wanted[0] == '/')
        return strcmp(path, wanted) == 0;
    return length > wanted_length && path[length - wanted_length - 1] == '/' &&
           strcmp(path + length - wanted_length, wanted) == 0;
}

/* Writes the group's path. Returns the highest group at or above it that is wanted, or NULL. */
static struct profile_group *find_top(struct profile_header *file, uint32_t offset,
                                      const char *wanted, struct group_path *path)
{
    struct profile_group *levels[CGM_DEPTH_MAX + 1];
    struct profile_group *top = NULL;
    size_t count = 0;
    char *end = path->text;

    for (; offset != 0; offset = levels[count++]->parent)
        levels[count] = at(file, offset);
    memcpy(path->text, "/", 2);
    while (count-- > 0) {
        if (levels[count]->depth != 0)
            end = stpcpy(stpcpy(end, "/"), levels[count]->name);
        if (top == NULL && is_wanted(path->text, wanted))
            top = levels[count];
    }
    return top;
}

/* The group whose refusal counts for `top`: itself, or else an ancestor whose limit was hit. */
static struct profile_group *find_refuser(struct profile_header *file, struct profile_group *top)
{
    for (struct profile_group *level = top;; level = at(file, level->parent)) {
        if (level->moments[PROFILE_REFUSAL] != 0 && (level == top || level->own_refusals != 0))
            return level;
        if (level->parent == 0)
            return NULL;
    }
}

static struct profile_amount amount_at(struct profile_site *site, const struct profile_group *level,
                                       enum profile_moment moment)
{
    return level->moments[moment] >= site->changed ? site->live
                                                   : *profile_saved(site, level, moment);
}

static void add_site(struct profile *profile, struct profile_header *file,
                     struct profile_site *site, bool is_running)
{
    struct group_path path;
    struct profile_group *top = find_top(file, site->group, profile->query.group, &path);
    struct stack stack = {.allocated = site->allocated, .live = site->live};

    if (top == NULL)
        return;
    if (profile->query.moment == AT_PEAK)
        stack.live = amount_at(site, top, PROFILE_PEAK);
    if (profile->query.moment == AT_REFUSAL) {
        const struct profile_group *refuser = find_refuser(file, top);

        /* A process that has seen no refusal has not changed since one, if it still runs. */
        if (refuser == NULL && !(is_running && file->is_on_shared_ledger))
            return;
        if (refuser != NULL)
            stack.live = amount_at(site, refuser, PROFILE_REFUSAL);
        if (refuser != NULL && file->is_on_shared_ledger && !is_running) {
            stack.refuser = refuser->handle;
            stack.refusal = refuser->refusals;
        }
    }
    stack.group = must(strdup(path.text));
    stack.places = must(calloc(site->frame_count + 1, sizeof(struct place *)));
    for (uint32_t i = 0; i < site->frame_count; i++) {
        uint32_t module = profile_frame_module(site->frames[i]);

        stack.places[stack.place_count++] =
            place_for(module == 0 ? NULL : binary_for(at(file, module)),
                      profile_frame_address(site->frames[i]));
    }
    if (stack.place_count == 0)
        stack.places[stack.place_count++] = place_for(NULL, 0);
    profile->stacks = grown(profile->stacks, profile->stack_count, sizeof(stack));
    profile->stacks[profile->stack_count++] = stack;
}

const char *reader_add(struct profile *profile, struct profile_header *file, bool is_running)
{
    bool has_group = strcmp(profile->query.group, "/") == 0;

    if (!is_sound_file(file))
        return "it is damaged";
    if (file->started_ns < profile->query.since_ns)
        return NULL;
    FOR_EACH_RECORD (offset, file) {
        const struct profile_record *record = at(file, offset);
        struct profile_group *top;
        struct group_path path;

        if (record->kind == PROFILE_SITE) {
            add_site(profile, file, at(file, offset), is_running);
        } else if (record->kind == PROFILE_GROUP &&
                   (top = find_top(file, offset, profile->query.group, &path)) != NULL) {
            has_group = true;
            profile->has_moment |= find_refuser(file, top) != NULL;
        }
    }
    profile->has_group |= has_group;
    profile->has_moment |= profile->query.moment != AT_REFUSAL;
    profile->process_count += has_group;
    profile->running_count += has_group && is_running;
    profile->interval_bytes = greater(profile->interval_bytes, file->interval_bytes);
    profile->lost_samples += file->lost_samples;
    return NULL;
}

void profile_release(struct profile *profile)
{
    for (size_t i = 0; i < profile->stack_count; i++) {
        free(profile->stacks[i].group);
        free(profile->stacks[i].places);
    }
    free(profile->stacks);
    *profile = (struct profile){.query = profile->query};
}
