/* files.c: settings and figures as text, in the formats of cgroup v2's files. */
#include "accounting/pressure/callback.h"
#include "accounting/pressure/stall.h"
#include "accounting/shared/notes.h"
#include "accounting/shared/reaper.h"
#include "accounting/stock/drain.h"
#include "alloc/profile/profile.h"
#include "api/api.h"
#include "base/resident.h"
#include "base/size.h"

#include <string.h>

#define BLANKS " \t\n\v\f\r"
#define DIGITS "0123456789"
#define SWAPPINESS_MAX 200
#define SIZE_TEXT_BYTES 64

enum file_kind {
    FILE_SIZE,
    FILE_COUNT,
    FILE_PEAK,
    FILE_SWITCH,
    FILE_AT_MAX,
    FILE_RECLAIM, /* It cannot be read, and the rest cannot be written. */
    FILE_FIGURE,
    FILE_EVENTS,
    FILE_STAT,
    FILE_PRESSURE,
    FILE_ALLOCINFO
};

static const struct memory_file {
    const char *name;
    enum file_kind kind;
    cgm_key key;
} files[] = {
    {"memory.current", FILE_FIGURE, CGM_CURRENT},
    {"memory.min", FILE_SIZE, CGM_MIN},
    {"memory.low", FILE_SIZE, CGM_LOW},
    {"memory.high", FILE_SIZE, CGM_HIGH},
    {"memory.max", FILE_SIZE, CGM_MAX},
    {"memory.peak", FILE_PEAK, CGM_PEAK},
    {"memory.total", FILE_FIGURE, CGM_TOTAL},
    {"memory.total_peak", FILE_PEAK, CGM_TOTAL_PEAK},
    {"memory.events", FILE_EVENTS, CGM_EVENTS_LOW},
    {"memory.events.local", FILE_EVENTS, CGM_LOCAL_EVENTS_LOW},
    {"memory.stat", FILE_STAT, 0},
    {"memory.pressure", FILE_PRESSURE, 0},
    {"memory.reclaim", FILE_RECLAIM, 0},
    {"memory.oom.group", FILE_SWITCH, CGM_OOM_GROUP},
    {"memory.reserve", FILE_SIZE, CGM_RESERVE},
    {"memory.at_max", FILE_AT_MAX, CGM_AT_MAX},
    {"memory.throttle", FILE_SWITCH, CGM_THROTTLE},
    {"memory.recursive_protection", FILE_SWITCH, CGM_RECURSIVE_PROTECTION},
    {"memory.footprint", FILE_FIGURE, CGM_FOOTPRINT},
    {"memory.footprint.max", FILE_SIZE, CGM_FOOTPRINT_MAX},
    {"memory.overdraft", FILE_SIZE, CGM_OVERDRAFT},
    {"memory.inherit", FILE_SWITCH, CGM_INHERIT},
    {"memory.fail_nth", FILE_COUNT, CGM_FAIL_NTH},
    {"memory.allocinfo", FILE_ALLOCINFO, 0},
};

static const char *const event_names[EVENT_COUNT] = {"low", "high",     "max",
                                                     "oom", "oom_kill", "oom_group_kill"};

/* Indexed by the option's value. */
static const char *const switch_words[] = {"0", "1", NULL};
static const char *const at_max_words[] = {"refuse", "abort", "count", "overdraw", NULL};

static const struct memory_file *find_file(const char *name)
{
    for (size_t i = 0; i < ARRAY_COUNT(files); i++) {
        if (strcmp(files[i].name, name) == 0)
            return &files[i];
    }
    return NULL;
}

static void add_line(struct text *text, const char *name, uint64_t value)
{
    text_add(text, "%s %" PRIu64 "\n", name, value);
}

/* Not through cgm_get, which would reap once for each line. */
static void read_stat(uint32_t slot, struct text *text)
{
    const struct ledger_group *group = ledger_group(slot);
    cgm_sample parts = {0};

    /* So that nr_dying_descendants leaves out the groups that only our own records keep. */
    reap_for_read();
    callbacks_sweep();
    obj_cgroup_sweep(SWEEP_STEPS_AT_READ);
    if (this_task.stocks != NULL && cell_read(&group->dying_descendants) != 0)
        thread_stock_sweep(this_task.stocks);

    /* Other threads may change the figures between reads. Clamp them so that the lines add up. */
    uint64_t live = live_bytes(slot);
    uint64_t current = max_u64(txn_read_wide(&group->usage), live);
    uint64_t explicit_bytes = min_u64(txn_read_wide(&group->explicit_bytes), live);

    notes_sum_reports(slot, &parts);
    add_line(text, "kernel", current);
    add_line(text, "slab", live - explicit_bytes);
    add_line(text, "live", live);
    add_line(text, "stock", current - live);
    add_line(text, "explicit", explicit_bytes);
    add_line(text, "unmanaged", txn_read_wide(&group->unmanaged_bytes));
    add_line(text, "resident", resident_bytes());
    add_line(text, "anon", parts.anon);
    add_line(text, "shmem", parts.shmem);
    add_line(text, "pagetables", parts.pagetables);
    add_line(text, "swap", parts.swap);
    add_line(text, "nr_dying_descendants", cell_read(&group->dying_descendants));
}

static int read_file(cgm_group group, const struct memory_file *file, struct text *text)
{
    uint64_t value = 0;

    if (file->kind == FILE_ALLOCINFO)
        return api_blame_os(allocinfo_add(group, text));
    if (file->kind == FILE_STAT) {
        read_stat(handle_slot(group), text);
    } else if (file->kind == FILE_PRESSURE) {
        stall_add_text(handle_slot(group), text);
    } else if (file->kind == FILE_EVENTS) {
        for (unsigned i = 0; i < EVENT_COUNT && cgm_get(group, file->key + i, &value) == 0; i++)
            add_line(text, event_names[i], value);
    } else if (cgm_get(group, file->key, &value) == 0) {
        /* Only a newer release, or damage, can have put an unknown at_max in a shared ledger. */
        if (file->kind == FILE_AT_MAX && value <= CGM_AT_MAX_OVERDRAW)
            text_add(text, "%s", at_max_words[value]);
        else
            text_add_limit(text, value);
        text_add(text, "\n");
    }
    /* Handles are never reused, so if the group still exists, the text is its own. */
    return group_exists(group) ? 0 : ENOENT;
}

ssize_t cgm_read(cgm_group group, const char *file, char *text, size_t size)
{
    if (file == NULL || (text == NULL && size != 0))
        return api_status(EINVAL);

    const struct memory_file *found = find_file(file);

    if (found == NULL || found->kind == FILE_RECLAIM)
        return api_status(found == NULL ? ENOTSUP : EPERM);

    struct text content = text_in(text, size);

    api_begin();
    return api_length(group_exists(group) ? read_file(group, found, &content) : ENOENT, &content);
}

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, BLANKS);
}

/* Each parser returns 0 or an error number. */
static int parse_word(const char *text, const char *const *words, uint64_t *value)
{
    for (*value = 0; words[*value] != NULL; ++*value) {
        size_t length = strlen(words[*value]);

        if (strncmp(text, words[*value], length) == 0 && *skip_blanks(text + length) == '\0')
            return 0;
    }
    return EINVAL;
}

static int parse_count(const char *text, uint64_t *count)
{
    size_t length = strspn(text, DIGITS);

    return length == 0 || *skip_blanks(text + length) != '\0' ? EINVAL : size_parse(text, count);
}

/* "SIZE" or "SIZE swappiness=N". Nothing is swapped, so N is checked and then ignored. */
static int parse_reclaim(const char *text, uint64_t *bytes)
{
    static const char option_name[] = "swappiness=";
    const char *option = strstr(text, option_name);
    char size[SIZE_TEXT_BYTES] = {0};
    uint64_t swappiness;

    if (option == NULL)
        return size_parse(text, bytes);

    size_t length = (size_t)(option - text);

    if (length == 0 || length >= sizeof(size) || strchr(BLANKS, option[-1]) == NULL ||
        parse_count(option + strlen(option_name), &swappiness) != 0 || swappiness > SWAPPINESS_MAX)
        return EINVAL;
    memcpy(size, text, length);
    return size_parse(size, bytes);
}

static int parse(enum file_kind kind, const char *text, uint64_t *value)
{
    switch (kind) {
    case FILE_SIZE:
        return size_parse(text, value);
    case FILE_COUNT:
        return parse_count(skip_blanks(text), value);
    case FILE_PEAK: /* Any text resets it, and leaves the value 0. */
        return *text == '\0' ? EINVAL : 0;
    case FILE_SWITCH:
    case FILE_AT_MAX:
        return parse_word(skip_blanks(text), kind == FILE_SWITCH ? switch_words : at_max_words,
                          value);
    case FILE_RECLAIM:
        return parse_reclaim(text, value);
    default:
        return EPERM;
    }
}

int cgm_write(cgm_group group, const char *file, const char *text)
{
    if (file == NULL || text == NULL)
        return api_status(EINVAL);

    const struct memory_file *found = find_file(file);
    uint64_t value = 0;
    int error = found == NULL ? ENOTSUP : parse(found->kind, text, &value);

    if (error != 0)
        return api_status(error);
    if (found->kind == FILE_RECLAIM)
        return value == CGM_UNLIMITED ? api_status(EINVAL) : cgm_reclaim(group, value);
    return api_set(group, found->key, value, strchr(text, '%') != NULL);
}
