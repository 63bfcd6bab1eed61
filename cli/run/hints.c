#include "cli/run/hints.h"

#include "cli/common/message.h"
#include "cli/common/numbers.h"

#include <cgmalloc.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The library reads this, for java and for programs that ask how much RAM there is. */
#define BUDGET_VARIABLE "CGMALLOC_HINT"

/* Node picks a quarter of the RAM, up to this. A hint must never raise its choice. */
#define NODE_DEFAULT_MAX_BYTES (4096 * MIB)
#define NODE_MIN_BYTES (16 * MIB)

struct hint {
    const char *variable;
    char value[64];  /* Empty if there is nothing to say. */
    bool is_in_list; /* It goes first in a list of options, of which the last wins. */
};

enum {
    HINT_PYTHON,
    HINT_GO,
    HINT_NODE,
    HINT_COUNT
};

struct hints {
    struct hint each[HINT_COUNT];
};

static uint64_t ram_bytes(void)
{
    uint64_t bytes = CGM_UNLIMITED;

    cgm_parse_size("100%", &bytes);
    return bytes;
}

static struct hints hints_for(uint64_t budget_bytes)
{
    struct hints hints = {{
        /* Python would map its small objects itself, and be killed instead of refused. */
        [HINT_PYTHON] = {"PYTHONMALLOC", "malloc", false},
        [HINT_GO] = {"GOMEMLIMIT", "", false},
        [HINT_NODE] = {"NODE_OPTIONS", "", true},
    }};

    /* Go's limit is soft: it collects harder near it, and passes it if it must. */
    snprintf(hints.each[HINT_GO].value, sizeof(hints.each[HINT_GO].value), "%" PRIu64,
             budget_bytes / 8 * 7);

    /* Node's is hard, so it gets the whole budget. It collects half-way from its live data. */
    if (budget_bytes < lesser(ram_bytes() / 4, NODE_DEFAULT_MAX_BYTES))
        snprintf(hints.each[HINT_NODE].value, sizeof(hints.each[HINT_NODE].value),
                 "--max-old-space-size=%" PRIu64, greater(budget_bytes, NODE_MIN_BYTES) / MIB);
    return hints;
}

static void set(const char *variable, const char *first, const char *rest)
{
    char *value = NULL;

    if (asprintf(&value, "%s%s%s", first, *first && *rest ? " " : "", rest) < 0 ||
        (*value != '\0' ? setenv(variable, value, 1) : unsetenv(variable)) != 0)
        fail("out of memory");
    free(value);
}

static void give(const struct hint *hint)
{
    const char *users = getenv(hint->variable);

    if (hint->value[0] != '\0' && (users == NULL || hint->is_in_list))
        set(hint->variable, hint->value, users != NULL ? users : "");
}

static void take_back(const struct hint *hint)
{
    const char *value = getenv(hint->variable);
    size_t length = strlen(hint->value);

    if (value != NULL && length > 0 && strncmp(value, hint->value, length) == 0 &&
        strchr(" ", value[length]) != NULL)
        set(hint->variable, "", value + length + (value[length] == ' '));
}

void hints_give(uint64_t budget_bytes, bool is_preloaded)
{
    const char *outer = getenv(BUDGET_VARIABLE);
    char budget[24];

    if (outer != NULL) {
        const struct hints old = hints_for(strtoull(outer, NULL, 10));

        for (size_t i = 0; i < HINT_COUNT; i++)
            take_back(&old.each[i]);
        unsetenv(BUDGET_VARIABLE);
    }
    if (budget_bytes == CGM_UNLIMITED)
        return;

    /* Python's development mode picks an allocator, and that too is the user's choice. */
    const struct hints hints = hints_for(budget_bytes);
    for (size_t i = 0; i < HINT_COUNT; i++)
        if (i != HINT_PYTHON || (is_preloaded && getenv("PYTHONDEVMODE") == NULL))
            give(&hints.each[i]);
    snprintf(budget, sizeof(budget), "%" PRIu64, budget_bytes);
    set(BUDGET_VARIABLE, budget, "");
}
