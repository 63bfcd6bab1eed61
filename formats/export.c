#include "formats/export.h"

#include <inttypes.h>
#include <stdio.h>

/* ---- JSON ---- */

static const char *at_max_name(cgm_at_max at_max)
{
    if (at_max == CGM_AT_MAX_ABORT)
        return "abort";
    if (at_max == CGM_AT_MAX_OVERDRAW)
        return "overdraw";
    return at_max == CGM_AT_MAX_COUNT ? "count" : "refuse";
}

/* Adds a group's object as far as the opening of its list of children. */
static void open_json_group(struct writer out, const struct row *row)
{
    writer_add(out, "%*s{\"name\": ", 2 * row->depth, "");
    writer_add_json(out, row->name);
    writer_add(out, ", \"path\": ");
    writer_add_json(out, row->path);
    for (enum figure figure = 0; figure < FIGURE_END; figure++)
        writer_add_json_size(out, figure_fields[figure].name, row->bytes[figure]);
    writer_add(out, ", \"unwatched\": %zu", row->unwatched_count);
    writer_add(out, ", \"inherit\": %s", row->inherit ? "true" : "false");
    writer_add(out, ", \"at_max\": \"%s\", \"oom_group\": %s, \"persistent\": %s, \"events\": {",
               at_max_name(row->at_max), row->oom_group ? "true" : "false",
               row->persistent ? "true" : "false");
    for (enum event event = 0; event < ROW_EVENT_END; event++)
        writer_add(out, "%s\"%s\": %" PRIu64, event > 0 ? ", " : "", event_fields[event].name,
                   row->events[event]);
    writer_add(out, "}, \"children\": [");
}

void export_json(struct writer out, const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->count; i++) {
        int depth = snapshot->rows[i].depth;
        int next_depth = i + 1 < snapshot->count ? snapshot->rows[i + 1].depth : 0;

        open_json_group(out, &snapshot->rows[i]);
        for (int open = depth; open >= next_depth; open--)
            writer_add(out, "]}");
        writer_add(out, "%s\n", next_depth > 0 && next_depth <= depth ? "," : "");
    }
}

/* ---- Prometheus ---- */

#define EVENTS_METRIC "cgmalloc_memory_events_total"
#define UNWATCHED_METRIC "cgmalloc_unwatched_processes"

/* One collector takes several users' ledgers, whose series must differ. */
static void add_series(struct writer out, const char *ledger, const char *metric,
                       const char *group_path)
{
    writer_add(out, "%s{", metric);
    if (ledger != NULL) {
        writer_add(out, "ledger=");
        writer_add_label(out, ledger);
        writer_add(out, ",");
    }
    writer_add(out, "group=");
    writer_add_label(out, group_path);
}

static void add_gauge(struct writer out, const char *ledger, const struct snapshot *snapshot,
                      enum figure figure)
{
    char metric[64];

    snprintf(metric, sizeof(metric), "cgmalloc_memory_%s_bytes", figure_fields[figure].name);
    writer_add(out, "# HELP %s %s.\n# TYPE %s gauge\n", metric, figure_fields[figure].meaning,
               metric);
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct row *row = &snapshot->rows[i];

        add_series(out, ledger, metric, row->path);
        if (row->bytes[figure] == CGM_UNLIMITED)
            writer_add(out, "} +Inf\n");
        else
            writer_add(out, "} %" PRIu64 "\n", row->bytes[figure]);
    }
}

void export_metrics(struct writer out, const struct snapshot *snapshot, const char *ledger)
{
    for (enum figure figure = 0; figure < FIGURE_END; figure++)
        add_gauge(out, ledger, snapshot, figure);

    writer_add(out,
               "# HELP " UNWATCHED_METRIC " Processes whose unmanaged memory no run is watching.\n"
               "# TYPE " UNWATCHED_METRIC " gauge\n");
    for (size_t i = 0; snapshot->counts_unwatched && i < snapshot->count; i++) {
        add_series(out, ledger, UNWATCHED_METRIC, snapshot->rows[i].path);
        writer_add(out, "} %zu\n", snapshot->rows[i].unwatched_count);
    }

    writer_add(out, "# HELP " EVENTS_METRIC " Events in the group and its descendants.\n"
                    "# TYPE " EVENTS_METRIC " counter\n");
    for (size_t i = 0; i < snapshot->count; i++) {
        for (enum event event = 0; event < ROW_EVENT_END; event++) {
            add_series(out, ledger, EVENTS_METRIC, snapshot->rows[i].path);
            writer_add(out, ",event=\"%s\"} %" PRIu64 "\n", event_fields[event].name,
                       snapshot->rows[i].events[event]);
        }
    }
}
