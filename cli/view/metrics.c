/* metrics.c: the groups in Prometheus's text format. */
#include "cli/common/commands.h"
#include "cli/common/groups.h"
#include "cli/common/message.h"
#include "cli/common/output.h"
#include "cli/common/text.h"
#include "cli/view/survey.h"
#include "formats/export.h"

int command_metrics(const struct arguments *arguments)
{
    struct output output;
    struct snapshot snapshot;
    const char *failure =
        survey_take(&snapshot, groups_find(arguments->operands[0]), survey_depth(arguments));

    if (failure != NULL)
        fail("%s", failure);

    FILE *out = output_open_or_fail(&output, arguments->options[OPTION_OUTPUT]);

    export_metrics(text_writer(out), &snapshot, groups_viewed_ledger());
    output_close_or_fail(&output);
    snapshot_release(&snapshot);
    return 0;
}
