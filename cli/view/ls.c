/* ls.c: the tree of groups, as a table or as JSON. */
#include "cli/common/commands.h"
#include "cli/common/groups.h"
#include "cli/common/message.h"
#include "cli/common/text.h"
#include "cli/view/table.h"

#include <inttypes.h>

static void print_events(const struct row *row)
{
    bool any = false;

    for (enum event event = 0; event < EVENT_END; event++) {
        if (row->events[event] != 0) {
            printf(" %s=%" PRIu64, event_fields[event].name, row->events[event]);
            any = true;
        }
    }
    puts(any ? "" : " -");
}

static void print_table(const struct snapshot *snapshot)
{
    int name_columns = table_name_columns(snapshot);

    printf("%-*s %9s %9s %9s %9s %10s %9s %9s  EVENTS\n", name_columns, TABLE_NAME_HEADING,
           "CURRENT", "FOOTPRINT", "UNMANAGED", "PEAK", "TOTAL_PEAK", "HIGH", "MAX");
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct row *row = &snapshot->rows[i];
        const uint64_t *bytes = row->bytes;

        table_print_name(row, name_columns);
        printf(" %9s %9s %9s %9s %10s %9s %9s", text_size(bytes[FIGURE_CURRENT]).text,
               text_size(bytes[FIGURE_FOOTPRINT]).text, table_unmanaged(row).text,
               text_size(bytes[FIGURE_PEAK]).text, text_size(bytes[FIGURE_TOTAL_PEAK]).text,
               text_size(bytes[FIGURE_HIGH]).text, text_size(bytes[FIGURE_MAX]).text);
        putchar(' ');
        print_events(row);
    }
}

static const char *at_max_name(cgm_at_max at_max)
{
    if (at_max == CGM_AT_MAX_ABORT)
        return "abort";
    if (at_max == CGM_AT_MAX_OVERDRAW)
        return "overdraw";
    return at_max == CGM_AT_MAX_COUNT ? "count" : "refuse";
}

/* Prints a group's object as far as the opening of its list of children. */
static void open_json_group(const struct row *row)
{
    printf("%*s{\"name\": ", 2 * row->depth, "");
    text_print_json(stdout, row->name);
    fputs(", \"path\": ", stdout);
    text_print_json(stdout, row->path);
    for (enum figure figure = 0; figure < FIGURE_END; figure++)
        text_print_json_size(stdout, figure_fields[figure].name, row->bytes[figure]);
    printf(", \"unwatched\": %zu", row->unwatched_count);
    printf(", \"inherit\": %s", row->inherit ? "true" : "false");
    printf(", \"at_max\": \"%s\", \"oom_group\": %s, \"persistent\": %s, \"events\": {",
           at_max_name(row->at_max), row->oom_group ? "true" : "false",
           row->persistent ? "true" : "false");
    for (enum event event = 0; event < EVENT_END; event++)
        printf("%s\"%s\": %" PRIu64, event > 0 ? ", " : "", event_fields[event].name,
               row->events[event]);
    fputs("}, \"children\": [", stdout);
}

static void print_json(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->count; i++) {
        int depth = snapshot->rows[i].depth;
        int next_depth = i + 1 < snapshot->count ? snapshot->rows[i + 1].depth : 0;

        open_json_group(&snapshot->rows[i]);
        for (int open = depth; open >= next_depth; open--)
            fputs("]}", stdout);
        puts(next_depth > 0 && next_depth <= depth ? "," : "");
    }
}

int command_ls(const struct arguments *arguments)
{
    struct snapshot snapshot;
    const char *failure = snapshot_take(&snapshot, groups_find(arguments->operands[0]));

    if (failure != NULL)
        fail("%s", failure);
    if (arguments->options[OPTION_JSON] != NULL)
        print_json(&snapshot);
    else
        print_table(&snapshot);
    snapshot_release(&snapshot);
    return 0;
}
