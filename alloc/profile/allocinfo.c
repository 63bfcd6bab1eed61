/* allocinfo.c: this process's largest call sites, in the layout of /proc/allocinfo. */
#include "alloc/profile/profile.h"

#include "alloc/object/sampling.h"
#include "alloc/profile/sample_file.h"
#include "alloc/profile/table.h"
#include "base/lock.h"

#include <errno.h>

#define LINES_MAX 100

struct line {
    uint64_t key; /* The frame, plus one. */
    struct profile_amount amount;
};

static bool is_within(uint32_t offset, cgm_group top)
{
    while (offset != 0) {
        const struct profile_group *group = record_at(offset);

        if (group->handle == top)
            return true;
        offset = group->parent;
    }
    return false;
}

static const struct profile_function *function_of(uint64_t frame)
{
    const struct profile_function *function = record_at(profile_frame_module(frame));

    return profile_frame_module(frame) != 0 && function->record.kind == PROFILE_FUNCTION ? function
                                                                                         : NULL;
}

/* The innermost frame, or a runtime's, which says more. */
static uint64_t caller_of(const struct profile_site *site)
{
    for (uint32_t i = 0; i < site->frame_count; i++) {
        if (function_of(site->frames[i]) != NULL)
            return site->frames[i];
    }
    return site->frame_count == 0 ? 0 : site->frames[0];
}

static bool sum_by_caller(cgm_group group, struct table *lines)
{
    FOR_EACH_RECORD (record) {
        const struct profile_site *site = (void *)record;

        if (site->record.kind != PROFILE_SITE || site->live.bytes == 0 ||
            !is_within(site->group, group))
            continue;

        struct line *line = (void *)table_put(lines, caller_of(site) + 1);

        if (line == NULL)
            return false;
        line->amount.bytes += site->live.bytes;
        line->amount.count += site->live.count;
    }
    return true;
}

static void add_line(const struct line *line, struct text *text)
{
    uint32_t offset = profile_frame_module(line->key - 1);
    uint64_t address = profile_frame_address(line->key - 1);
    const struct profile_module *module = record_at(offset);
    const struct profile_function *function = function_of(line->key - 1);

    text_add(text, "%12" PRIu64 " %8" PRIu64 " ", line->amount.bytes,
             (line->amount.count + PROFILE_ONE_OBJECT / 2) / PROFILE_ONE_OBJECT);
    if (function != NULL) {
        text_add(text, "%s:%" PRIu64 " func:%s\n", function->text + strlen(function->text) + 1,
                 address, function->text);
        return;
    }
    text_add(text, "%s:%p func:", offset == 0 ? "?" : module->path, (void *)address);

    size_t length = text->length;

    if (offset != 0)
        code_add_function_name(text, module, address);
    text_add(text, "%s\n", text->length != length ? "" : "?");
}

static struct line *largest(const struct table *lines)
{
    struct line *best = NULL;

    for (size_t i = 0; i < lines->slot_count; i++) {
        struct line *line = (void *)table_slot(lines, i);

        if (line->amount.bytes > (best == NULL ? 0 : best->amount.bytes))
            best = line;
    }
    return best;
}

int allocinfo_add(cgm_group group, struct text *text)
{
    struct table lines = {.entry_words = sizeof(struct line) / sizeof(uint64_t)};
    struct line *line;

    if (!load_acquire(&profile_is_on))
        return ENODATA;
    global_lock(RANK_PROFILE);

    bool is_whole = sample_file == NULL || sum_by_caller(group, &lines);
    uint64_t lost = sample_file == NULL ? 0 : sample_file->lost_samples;

    name_readers++;
    global_unlock(RANK_PROFILE);

    /* Names need the loader's lock, whose holder may be in malloc. */
    text_add(text, "allocinfo - version: 1.0\n#     <size>  <calls> <tag info>\n");
    for (unsigned i = 0; i < LINES_MAX && (line = largest(&lines)) != NULL; i++) {
        add_line(line, text);
        line->amount.bytes = 0;
    }
    if (lost != 0)
        text_add(text, "# %" PRIu64 " samples were lost: a table or the disk was full\n", lost);
    table_clear(&lines);
    global_lock(RANK_PROFILE);
    name_readers--;
    global_unlock(RANK_PROFILE);
    return is_whole ? 0 : ENOMEM;
}
