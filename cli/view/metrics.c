/* metrics.c: the groups in Prometheus's text format. */
#include "cli/common/commands.h"
#include "cli/common/groups.h"
#include "cli/common/message.h"
#include "cli/common/output.h"
#include "cli/common/text.h"
#include "cli/view/snapshot.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#define EVENTS_METRIC "cgmalloc_memory_events_total"
#define UNWATCHED_METRIC "cgmalloc_unwatched_processes"

/* One collector takes several users' ledgers, whose series must differ. */
static void print_series(FILE *out, const char *metric, const char *group_path)
{
    fprintf(out, "%s{", metric);
    if (groups_viewed_ledger() != NULL) {
        fputs("ledger=", out);
        text_print_label(out, groups_viewed_ledger());
        fputc(',', out);
    }
    fputs("group=", out);
    text_print_label(out, group_path);
}

static void print_gauge(FILE *out, const struct snapshot *snapshot, enum figure figure)
{
    char metric[64];

    snprintf(metric, sizeof(metric), "cgmalloc_memory_%s_bytes", figure_fields[figure].name);
    fprintf(out, "# HELP %s %s.\n# TYPE %s gauge\n", metric, figure_fields[figure].meaning, metric);
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct row *row = &snapshot->rows[i];

        print_series(out, metric, row->path);
        if (row->bytes[figure] == CGM_UNLIMITED)
            fputs("} +Inf\n", out);
        else
            fprintf(out, "} %" PRIu64 "\n", row->bytes[figure]);
    }
}

static void print_metrics(FILE *out, const struct snapshot *snapshot)
{
    for (enum figure figure = 0; figure < FIGURE_END; figure++)
        print_gauge(out, snapshot, figure);

    fputs("# HELP " UNWATCHED_METRIC " Processes whose unmanaged memory no run is watching.\n"
          "# TYPE " UNWATCHED_METRIC " gauge\n",
          out);
    /* The processes on another user's ledger are hidden from us. */
    for (size_t i = 0; groups_viewed_ledger() == NULL && i < snapshot->count; i++) {
        print_series(out, UNWATCHED_METRIC, snapshot->rows[i].path);
        fprintf(out, "} %zu\n", snapshot->rows[i].unwatched_count);
    }

    fputs("# HELP " EVENTS_METRIC " Events in the group and its descendants.\n"
          "# TYPE " EVENTS_METRIC " counter\n",
          out);
    for (size_t i = 0; i < snapshot->count; i++) {
        for (enum event event = 0; event < EVENT_END; event++) {
            print_series(out, EVENTS_METRIC, snapshot->rows[i].path);
            fprintf(out, ",event=\"%s\"} %" PRIu64 "\n", event_fields[event].name,
                    snapshot->rows[i].events[event]);
        }
    }
}

static void replace_file(const char *path, const struct snapshot *snapshot)
{
    struct output output;
    struct stat existing;

    if (lstat(path, &existing) == 0 && !S_ISREG(existing.st_mode))
        fail("--output: '%s' is not a regular file; redirect the output instead", path);
    if (output_begin(&output, path)) {
        print_metrics(output.stream, snapshot);
        if (output_finish(&output))
            return;
    }
    fail("cannot write '%s': %s", path, strerror(errno));
}

int command_metrics(const struct arguments *arguments)
{
    const char *output = arguments->options[OPTION_OUTPUT];
    struct snapshot snapshot;
    const char *failure = snapshot_take(&snapshot, groups_find(arguments->operands[0]));

    if (failure != NULL)
        fail("%s", failure);
    if (output != NULL && strcmp(output, "-") != 0)
        replace_file(output, &snapshot);
    else
        print_metrics(stdout, &snapshot);
    snapshot_release(&snapshot);
    return 0;
}
