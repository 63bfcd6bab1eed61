#include "cli/common/settings.h"

#include "cli/common/message.h"

#include <errno.h>
#include <string.h>

uint64_t settings_parse_size(const char *what, const char *text)
{
    uint64_t bytes = 0;

    if (cgm_parse_size(text, &bytes) == 0)
        return bytes;
    if (errno == ERANGE)
        fail_usage("%s: '%s' is too large; for no limit, write max", what, text);
    fail_usage("%s: '%s' is not a size; write it like 512M, 1.5G, 80%% or max", what, text);
}

static uint64_t size_option(const struct arguments *arguments, enum option option,
                            uint64_t default_bytes)
{
    const char *text = arguments->options[option];
    return text != NULL ? settings_parse_size(option_name(option), text) : default_bytes;
}

struct settings settings_parse(const struct arguments *arguments)
{
    struct settings settings = {
        .max_bytes = size_option(arguments, OPTION_MAX, CGM_UNLIMITED),
        .high_bytes = size_option(arguments, OPTION_HIGH, CGM_UNLIMITED),
        .low_bytes = size_option(arguments, OPTION_LOW, 0),
        .min_bytes = size_option(arguments, OPTION_MIN, 0),
        .reserve_bytes = size_option(arguments, OPTION_RESERVE, 0),
        .oom_group = arguments->options[OPTION_OOM_GROUP] != NULL,
        .count_only = arguments->options[OPTION_COUNT_ONLY] != NULL,
    };

    for (enum option option = 0; option < OPTION_END; option++)
        if ((SETTINGS_OPTIONS & OPTION_BIT(option)) && arguments->options[option] != NULL)
            settings.any_given = true;

    if (settings.reserve_bytes != 0 && settings.reserve_bytes >= settings.max_bytes)
        fail_usage("--reserve: '%s' leaves nothing to allocate; make it less than --max",
                   arguments->options[OPTION_RESERVE]);
    return settings;
}

static void set(cgm_group group, cgm_key key, uint64_t value)
{
    if (cgm_set(group, key, value) != 0)
        fail("cannot configure the new group: %s", strerror(errno));
}

void settings_apply(const struct settings *settings, cgm_group group)
{
    /* Others can already join the group, so the limits come last, when their meaning is set. */
    set(group, CGM_AT_MAX, settings->count_only ? CGM_AT_MAX_COUNT : CGM_AT_MAX_REFUSE);
    set(group, CGM_OOM_GROUP, settings->oom_group);
    /* An unmodified program has no checkpoints, so only a delay inside malloc can slow it. */
    set(group, CGM_THROTTLE, settings->high_bytes != CGM_UNLIMITED);
    set(group, CGM_MIN, settings->min_bytes);
    set(group, CGM_LOW, settings->low_bytes);
    set(group, CGM_RESERVE, settings->reserve_bytes);
    set(group, CGM_HIGH, settings->high_bytes);
    set(group, CGM_MAX, settings->max_bytes);
}
