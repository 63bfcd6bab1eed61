/* metrics.c: the groups in Prometheus's text format. */
#include "cli/common/commands.h"
#include "cli/common/groups.h"
#include "cli/common/message.h"
#include "cli/common/text.h"
#include "cli/view/snapshot.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define EVENTS_METRIC "cgmalloc_memory_events_total"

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

/* Closes `descriptor`. Returns false with errno set. */
static bool write_metrics(int descriptor, const struct snapshot *snapshot)
{
    /* mkstemp makes a private file, but the collector usually runs as another user. */
    mode_t mask = umask(0);
    umask(mask);

    FILE *out = fchmod(descriptor, 0666 & ~mask) == 0 ? fdopen(descriptor, "w") : NULL;
    if (out == NULL) {
        close(descriptor);
        return false;
    }
    print_metrics(out, snapshot);
    bool written = !ferror(out);
    return fclose(out) == 0 && written;
}

/* A collector may read at any moment, so it must never find half a file. */
static void replace_file(const char *path, const struct snapshot *snapshot)
{
    char temporary[PATH_MAX + sizeof(".XXXXXX")];
    struct stat existing;

    if (lstat(path, &existing) == 0 && !S_ISREG(existing.st_mode))
        fail("--output: '%s' is not a regular file; redirect the output instead", path);

    snprintf(temporary, sizeof(temporary), "%s.XXXXXX", path);
    int descriptor = mkstemp(temporary);
    if (descriptor >= 0 && write_metrics(descriptor, snapshot) && rename(temporary, path) == 0)
        return;

    int error = errno;
    if (descriptor >= 0)
        unlink(temporary);
    fail("cannot write '%s': %s", path, strerror(error));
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
