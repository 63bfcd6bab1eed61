/* abort.c: the report with which a process ends when memory.at_max is "abort". */
#include "accounting/ledger/group.h"
#include "base/hooks.h"

/* Past the first lines, the report lists only groups that hold a large share. */
#define REPORT_FIRST_LINES 32
#define REPORT_LINES_MAX 64
#define REPORT_LARGE_SHARE 32
#define REPORT_PATH_BYTES 320

static void report_group(cgm_group group)
{
    const struct ledger_group *record = ledger_group(handle_slot(group));
    char path[REPORT_PATH_BYTES];
    char limit[24];
    struct text path_text = text_in(path, sizeof(path));
    struct text limit_text = text_in(limit, sizeof(limit));

    group_add_name(group, &path_text, true);
    text_add_limit(&limit_text, group_setting(record, SETTING_MAX));
    report("%14" PRIu64 " %14" PRIu64 " %14s  %s", group_usage(handle_slot(group)),
           load_relaxed(&record->peak), limit, path);
}

static void report_subtree(cgm_group top)
{
    uint64_t large_bytes = group_usage(handle_slot(top)) / REPORT_LARGE_SHARE;
    uint32_t listed = 0;
    uint32_t seen = 0;

    for (cgm_group group = top; group != 0 && seen < ledger_group_count();
         group = group_next_in_subtree(top, group), seen++) {
        if (listed < (group_usage(handle_slot(group)) > large_bytes ? REPORT_LINES_MAX
                                                                    : REPORT_FIRST_LINES)) {
            report_group(group);
            listed++;
        }
    }
    if (seen > listed)
        report("%u more groups are not listed", seen - listed);
}

void abort_at_max(struct shortage shortage)
{
    uint32_t slot = shortage.slot;
    uint32_t ancestors[CGM_DEPTH_MAX + 1];
    size_t count = 0;
    char path[REPORT_PATH_BYTES];
    struct text text = text_in(path, sizeof(path));

    group_add_name(group_handle(slot), &text, true);
    report("%14s %14s %14s  %s", "current", "peak", "max", "group");
    FOR_EACH_LEVEL (level, group_parent(slot))
        ancestors[count++] = level;
    while (count > 0)
        report_group(group_handle(ancestors[--count]));
    report_subtree(group_handle(slot));
    report_and_abort("%s has no room for %" PRIu64 " bytes%s, and its memory.at_max is abort", path,
                     shortage.bytes,
                     shortage.limit == CGM_REFUSED_BY_FOOTPRINT ? " under its memory.footprint.max"
                                                                : "");
}
