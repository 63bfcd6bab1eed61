/* run.c: places a command in a group, starts it with our malloc, and watches over it. */
#include "cli/common/commands.h"
#include "cli/common/groups.h"
#include "cli/common/message.h"
#include "cli/common/numbers.h"
#include "cli/common/settings.h"
#include "cli/run/child.h"
#include "cli/run/preload.h"
#include "cli/run/report.h"
#include "cli/run/supervisor.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Enough to print a traceback, and too little to be missed from the budget. */
#define RESERVE_DIVISOR 64
#define RESERVE_MAX_BYTES MIB

static void check_inside_base(const char *typed, const char *absolute)
{
    struct group_path base = groups_path(groups_base());
    size_t length = strlen(base.text);

    if (length > 1 &&
        (strncmp(absolute, base.text, length) != 0 || strchr("/", absolute[length]) == NULL))
        fail("--group: '%s' would leave the budget of the enclosing group, %s; give a path below "
             "it, or unset CGMALLOC_GROUP to leave on purpose",
             typed, base.text);
}

static cgm_group make_run_group(cgm_group parent)
{
    char name[32];

    snprintf(name, sizeof(name), "run-%d", getpid());
    /* Daemons of an earlier run may keep the name alive, and other pid namespaces may use it. */
    for (int copy = 2;; copy++) {
        cgm_group group = cgm_create(parent, name, 0);
        if (group != 0)
            return group;
        if (errno != EEXIST)
            groups_fail_to_create(name, errno);
        snprintf(name, sizeof(name), "run-%d.%d", getpid(), copy);
    }
}

/* Other jobs may rely on the limits of a group that exists, so ours go on a child of it. */
static cgm_group place(const char *typed, const struct settings *settings)
{
    cgm_group group = groups_base();
    bool made = false;

    if (typed != NULL) {
        struct group_path absolute = groups_absolute(typed);
        check_inside_base(typed, absolute.text);
        group = groups_make(absolute.text, 0, &made);
        if (!made && !settings->any_given)
            return group;
    }
    if (!made)
        group = make_run_group(group);
    settings_apply(settings, group);
    return group;
}

int command_run(const struct arguments *arguments)
{
    struct settings settings = settings_parse(arguments);

    if (arguments->options[OPTION_RESERVE] == NULL && settings.max_bytes != CGM_UNLIMITED)
        settings.reserve_bytes = lesser(settings.max_bytes / RESERVE_DIVISOR, RESERVE_MAX_BYTES);
    preload_library();

    cgm_group group = place(arguments->options[OPTION_GROUP], &settings);
    preload_name_group(group, arguments->options[OPTION_GROUP]);

    struct report report;
    struct supervisor supervisor;
    child_prepare();
    report_start(&report, group);
    supervisor_start(&supervisor, group);

    struct child child = child_start(arguments->operands);
    while (!child.ended)
        child_wait(&child, supervisor_poll(&supervisor));

    bool quiet = arguments->options[OPTION_QUIET] != NULL;
    if (!quiet)
        report_limits(&report, supervisor.levels);
    if (arguments->options[OPTION_SUMMARY] != NULL || (!quiet && report_saw_kill(&report)))
        report_peak(&report, supervisor.peak_unmanaged_bytes);
    return child_pass_on_status(&child);
}
