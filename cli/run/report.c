#include "cli/run/report.h"

#include "cli/common/groups.h"
#include "cli/common/message.h"
#include "cli/common/numbers.h"
#include "cli/common/text.h"

#include <inttypes.h>

void report_start(struct report *report, cgm_group group)
{
    *report = (struct report){.kills = groups_value(group, CGM_EVENTS_OOM_KILL)};
    for (; group != 0 && report->level_count <= CGM_DEPTH_MAX; group = cgm_parent(group))
        report->levels[report->level_count++] = (struct report_level){
            .group = group,
            .high_events = groups_value(group, CGM_LOCAL_EVENTS_HIGH),
            .max_events = groups_value(group, CGM_LOCAL_EVENTS_MAX),
            .refusals = groups_value(group, CGM_LOCAL_EVENTS_OOM),
        };
}

static void say_hit(cgm_group group, const char *file, cgm_key limit, const char *peak,
                    const char *outcome)
{
    say("%s hit its %s of %s (peak %s)%s", groups_path(group).text, file,
        text_size(groups_value(group, limit)).text, peak, outcome);
}

static void report_level(const struct report_level *before, const struct overrun *overrun)
{
    cgm_group group = before->group;
    uint64_t refusals = sub_or_zero(groups_value(group, CGM_LOCAL_EVENTS_OOM), before->refusals);
    bool hit_max = refusals > 0 || groups_value(group, CGM_LOCAL_EVENTS_MAX) > before->max_events;
    bool hit_high = groups_value(group, CGM_LOCAL_EVENTS_HIGH) > before->high_events;
    uint64_t peak_bytes = groups_value(group, CGM_PEAK);
    char outcome[64] = "";
    char peak[96];

    if (refusals > 0)
        snprintf(outcome, sizeof(outcome), ": %" PRIu64 " allocation%s refused", refusals,
                 refusals == 1 ? " was" : "s were");
    else if (groups_value(group, CGM_AT_MAX) == CGM_AT_MAX_COUNT)
        snprintf(outcome, sizeof(outcome), ", which is only counted");

    snprintf(peak, sizeof(peak), "%s", text_size(peak_bytes).text);
    if (hit_high)
        say_hit(group, "memory.high", CGM_HIGH, peak, "");

    if (overrun->count_only && overrun->worst_total_bytes > peak_bytes)
        snprintf(peak, sizeof(peak), "%s, with %s unmanaged",
                 text_size(overrun->worst_total_bytes).text,
                 text_size(overrun->worst_unmanaged_bytes).text);
    if (hit_max)
        say_hit(group, "memory.max", CGM_MAX, peak, outcome);
}

void report_limits(const struct report *report, const struct overrun *overruns)
{
    for (int level = 0; level < report->level_count; level++)
        report_level(&report->levels[level], &overruns[level]);
}

bool report_saw_kill(const struct report *report)
{
    return groups_value(report->levels[0].group, CGM_EVENTS_OOM_KILL) > report->kills;
}

void report_peak(const struct report *report, uint64_t peak_unmanaged_bytes)
{
    cgm_group group = report->levels[0].group;

    say("peak of %s: %s from malloc, %s unmanaged", groups_path(group).text,
        text_size(groups_value(group, CGM_PEAK)).text, text_size(peak_unmanaged_bytes).text);
}
