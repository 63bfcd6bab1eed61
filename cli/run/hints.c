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
#define NODE_BASE_BYTES (8 * MIB) /* What it needs outside its heap. */

/* Its young objects take two semi-spaces more, each of this size by default. */
#define NODE_SEMI_SPACE_MIB 16
#define NODE_SEMI_SPACE_DIVISOR 64

struct hint {
    const char *variable;
    char value[64];  /* Empty if there is nothing to say. */
    bool is_in_list; /* It goes first in a list of options, of which the last wins. */
};

enum {
    HINT_PYTHON,
    HINT_GO,
    HINT_NODE,
    HINT_NODE_YOUNG, /* Last, which puts it first in the list, where the library looks for it. */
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
        [HINT_NODE_YOUNG] = {"NODE_OPTIONS", "", true},
    }};

    /* Go's limit is soft: it collects harder near it, and passes it if it must. */
    snprintf(hints.each[HINT_GO].value, sizeof(hints.each[HINT_GO].value), "%" PRIu64,
             budget_bytes / 8 * 7);

    /* Node's is hard, so it gets all of the budget that its live data could ever use. */
    uint64_t old_bytes =
        sub_or_zero(budget_bytes - budget_bytes / NODE_SEMI_SPACE_DIVISOR * 2, NODE_BASE_BYTES);
    if (budget_bytes < lesser(ram_bytes() / 4, NODE_DEFAULT_MAX_BYTES))
        snprintf(hints.each[HINT_NODE].value, sizeof(hints.each[HINT_NODE].value),
                 "--max-old-space-size=%" PRIu64, greater(old_bytes, NODE_MIN_BYTES) / MIB);

    uint64_t semi_space_mib = greater(budget_bytes / NODE_SEMI_SPACE_DIVISOR / MIB, 1);
    if (semi_space_mib < NODE_SEMI_SPACE_MIB && hints.each[HINT_NODE].value[0] != '\0')
        snprintf(hints.each[HINT_NODE_YOUNG].value, sizeof(hints.each[HINT_NODE_YOUNG].value),
                 "--max-semi-space-size=%" PRIu64, semi_space_mib);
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

        for (size_t i = HINT_COUNT; i-- > 0;)
            take_back(&old.each[i]);
        unsetenv(BUDGET_VARIABLE);
    }
    if (budget_bytes == CGM_UNLIMITED)
        return;

    struct hints hints = hints_for(budget_bytes);

    /* Python's development mode picks an allocator, and that too is the user's choice. */
    if (!is_preloaded || getenv("PYTHONDEVMODE") != NULL)
        hints.each[HINT_PYTHON].value[0] = '\0';
    /* It takes the library to hide this from an old node. */
    if (!is_preloaded)
        hints.each[HINT_NODE_YOUNG].value[0] = '\0';
    for (size_t i = 0; i < HINT_COUNT; i++)
        give(&hints.each[i]);
    snprintf(budget, sizeof(budget), "%" PRIu64, budget_bytes);
    set(BUDGET_VARIABLE, budget, "");
}
