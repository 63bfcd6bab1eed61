/* metrics.c: the groups in Prometheus's text format. */
#include "cli/common/commands.h"
#include "cli/common/groups.h"
#include "cli/common/message.h"
#include "cli/common/output.h"
#include "cli/common/text.h"
#include "cli/view/survey.h"
#include "formats/export.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

static void print_metrics(FILE *out, const struct snapshot *snapshot)
{
    export_metrics(text_writer(out), snapshot, groups_viewed_ledger());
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
    const char *failure =
        survey_take(&snapshot, groups_find(arguments->operands[0]), survey_depth(arguments));

    if (failure != NULL)
        fail("%s", failure);
    if (output != NULL && strcmp(output, "-") != 0)
        replace_file(output, &snapshot);
    else
        print_metrics(stdout, &snapshot);
    snapshot_release(&snapshot);
    return 0;
}
