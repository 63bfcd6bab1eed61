/* profile.c: the subcommand that shows which code holds a group's memory. */
#include "cli/common/commands.h"
#include "cli/common/numbers.h"
#include "cli/common/output.h"
#include "cli/common/text.h"
#include "cli/profile/folder.h"
#include "cli/profile/memory.h"
#include "cli/profile/print.h"

#include <unistd.h>

typedef void print_fn(FILE *out, const struct profile *profile);

/* The index of an option's value. The first is the default. */
static size_t choose(const struct arguments *arguments, enum option option,
                     const char *const *words, size_t count, const char *listed)
{
    const char *typed = arguments->options[option];

    for (size_t i = 0; i < count; i++) {
        if (typed == NULL || strcmp(typed, words[i]) == 0)
            return i;
    }
    fail_usage("%s: '%s' is not %s", option_name(option), typed, listed);
}

/* Without "./" in front or "/" behind. */
static char *tidy_group(const char *typed)
{
    if (typed != NULL && strncmp(typed, "./", 2) == 0)
        typed += 2;

    char *group = must(strdup(typed == NULL || strcmp(typed, ".") == 0 ? "/" : typed));

    for (size_t length = strlen(group); length > 1 && group[length - 1] == '/';)
        group[--length] = '\0';
    return group;
}

int command_profile(const struct arguments *arguments)
{
    static const char *const moments[] = {"now", "peak", "refusal"};
    static const char *const formats[] = {"text", "folded", "svg", "pprof"};
    static print_fn *const printers[] = {print_table, print_folded, print_flame_graph, print_pprof};
    const char *path = arguments->options[OPTION_OUTPUT];
    size_t moment =
        choose(arguments, OPTION_AT, moments, ARRAY_COUNT(moments), "now, peak or refusal");
    print_fn *print = printers[choose(arguments, OPTION_FORMAT, formats, ARRAY_COUNT(formats),
                                      "text, folded, svg or pprof")];

    if (print == print_pprof && output_is_stdout(path) && isatty(STDOUT_FILENO))
        fail_usage("pprof is not text: give --output FILE, or redirect it");
    text_use_utf8();

    char *group = tidy_group(arguments->options[OPTION_GROUP]);
    struct profile profile =
        folder_read(arguments->operands[0], (struct query){group, .moment = (enum moment)moment});
    int status = profile.unreadable_count == 0 ? 0 : STATUS_FAILED;

    if (profile.interval_bytes == 0)
        fail("no sample file could be read");
    if (!profile.has_group)
        fail("no sample belongs to a group '%s'; without --group, the table names each group",
             group);
    if (!profile.has_moment)
        fail("no refusal was recorded in '%s'; try --at peak", group);

    struct output output;

    print(output_open_or_fail(&output, path), &profile);
    output_close_or_fail(&output);
    profile_release(&profile);
    free(group);
    return status;
}
