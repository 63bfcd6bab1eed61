#include "alloc/libc/startup.h"

#include "accounting/stock/home.h"
#include "alloc/libc/environment.h"
#include "alloc/libc/fork.h"
#include "alloc/libc/seam.h"
#include "alloc/object/object.h"
#include "base/container.h"
#include "base/line_reader.h"
#include "base/resident.h"

#include <errno.h>
#include <string.h>

/* Release pairs with ensure_started, and publishes all that start-up writes. */
_Atomic bool is_started;

bool wants_stats;

/*
 * A seccomp filter may kill the process for a system call that the program would never make, and
 * nobody can ask which. The supervisor has joined the ledger, so its own filters allow that. It
 * passes on the value of its last "Seccomp" line, and under any other we keep away from the file.
 */
static void detect_sandbox(const char *supervisor_filters)
{
    struct line_reader reader;
    char buffer[2048];
    bool is_same = false;

    /* The loader has just opened, read and closed files, so any filter allows this much. */
    line_reader_open(&reader, "/proc/self/status", buffer, sizeof(buffer));
    for (const char *line; (line = line_reader_next(&reader)) != NULL;) {
        if (strncmp(line, "Seccomp", strlen("Seccomp")) == 0)
            is_same = strcmp(line + strcspn(line, "0123456789"), supervisor_filters) == 0;
    }
    line_reader_close(&reader);
    if (!is_same)
        os_note_sandbox();
}

struct limit {
    uint64_t bytes;
    bool is_set, is_percent;
};

static struct limit read_limit(const char *name, uint64_t default_bytes)
{
    const char *text = environment_text(name);

    return (struct limit){environment_size(name, default_bytes), text != NULL,
                          text != NULL && strchr(text, '%') != NULL};
}

static void limit_home(unsigned setting, struct limit limit)
{
    uint32_t slot = home_slot();

    percent_note(slot, setting, limit.is_percent);
    store_release(&ledger_group(slot)->settings[setting], limit.bytes);

    /* A program that is only preloaded has no checkpoint at which to wait. */
    if (setting == SETTING_HIGH)
        store_release(&ledger_group(slot)->options[OPTION_THROTTLE], limit.bytes != CGM_UNLIMITED);
}

/* Every value is read before the ledger is touched, since a bad one ends the process. */
static void apply_environment(void)
{
    const struct limit max = read_limit("CGMALLOC_MAX", CGM_UNLIMITED);
    const struct limit high = read_limit("CGMALLOC_HIGH", CGM_UNLIMITED);
    const struct limit reserve = read_limit("CGMALLOC_RESERVE", 0);
    const struct limit ceiling = read_limit("CGMALLOC_RESIDENT_MAX", CGM_UNLIMITED);
    const char *filters = environment_text("CGMALLOC_RUN_FILTERS");
    const char *folder = environment_text("CGMALLOC_PROFILE");
    uint64_t interval =
        environment_size("CGMALLOC_PROFILE_INTERVAL", PROFILE_DEFAULT_INTERVAL_BYTES);
    const struct home_request home = {
        .ledger_path = environment_text("CGMALLOC_LEDGER"),
        .group_path = environment_text("CGMALLOC_GROUP"),
        .runtime_directory = environment_text("XDG_RUNTIME_DIR"),
        .supervised_group_path = environment_text("CGMALLOC_RUN_GROUP"),
        .is_supervised = environment_text("CGMALLOC_RUN") != NULL,
        .wants_own_group = max.is_set || high.is_set || reserve.is_set};

    if (interval - 1 >= PROFILE_INTERVAL_MAX_BYTES)
        report_and_exit("CGMALLOC_PROFILE_INTERVAL \"%s\": must be from 1 to 1T",
                        environment_text("CGMALLOC_PROFILE_INTERVAL"));
    if (home.is_supervised && filters != NULL)
        detect_sandbox(filters);
    wants_stats = environment_switch("CGMALLOC_STATS", false);
    objects_start(environment_switch("CGMALLOC_CHECKS", false));
    resident_set_max(ceiling.bytes);
    if (environment_switch("CGMALLOC_MEMBARRIER", !environment_is_taken) && !os_is_sandboxed())
        os_barrier_enable();
    if (environment_text("CGMALLOC_HUGE_PAGES") != NULL)
        dense_region_advice =
            environment_switch("CGMALLOC_HUGE_PAGES", true) ? HUGE_WANTED : HUGE_NEVER;
    if (!environment_switch("CGMALLOC_CONTAINER", !environment_is_taken))
        container_forbid();

    home_start(&home);
    if (home.wants_own_group) {
        limit_home(SETTING_MAX, max);
        limit_home(SETTING_HIGH, high);
        limit_home(SETTING_RESERVE, reserve);
    }
    percent_note(0, PERCENT_CEILING, ceiling.is_percent);
    room_start(min_u64(max.bytes, ceiling.bytes) != CGM_UNLIMITED);

    /* A full disk must not stop the program. */
    int error = folder == NULL ? 0 : objects_start_profile(folder, interval);

    if (error != 0)
        report("CGMALLOC_PROFILE \"%s\": %s; this process is not profiled", folder,
               error_text(error));
}

void start_up(void)
{
    int saved_errno = errno;

    global_lock(RANK_START);
    bool is_first = !load_relaxed(&is_started);

    if (is_first) {
        libc_start();
        code_find_real_clock();
        apply_environment();
        thread_watch_exits();
        store_release(&is_started, true);
    }
    global_unlock(RANK_START);

    if (is_first)
        fork_register_handlers();
    errno = saved_errno;
}
