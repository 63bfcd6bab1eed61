#include "cli/run/hints.h"

#include "cli/common/message.h"
#include "cli/common/numbers.h"

#include <cgmalloc.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The preloaded library reads this, and tells every runtime but Go, which loads no library. */
#define BUDGET_VARIABLE "CGMALLOC_HINT"
#define GO_VARIABLE "GOMEMLIMIT"

/* Go's limit is soft: it collects harder near it, and passes it if it must. */
static uint64_t go_limit_bytes(uint64_t budget_bytes)
{
    return budget_bytes / 8 * 7;
}

static void set(const char *variable, uint64_t bytes)
{
    char value[24];

    snprintf(value, sizeof(value), "%" PRIu64, bytes);
    if (setenv(variable, value, 1) != 0)
        fail("out of memory");
}

static bool holds(const char *variable, const char *expected)
{
    const char *value = getenv(variable);

    return value != NULL && strcmp(value, expected) == 0;
}

static void take_back(void)
{
    const char *outer = getenv(BUDGET_VARIABLE);
    char given[24];

    if (outer == NULL)
        return;
    snprintf(given, sizeof(given), "%" PRIu64, go_limit_bytes(strtoull(outer, NULL, 10)));
    if (holds(GO_VARIABLE, given))
        unsetenv(GO_VARIABLE);
    unsetenv(BUDGET_VARIABLE);
}

void hints_give(uint64_t budget_bytes)
{
    uint64_t ram_bytes = CGM_UNLIMITED;

    take_back();
    if (budget_bytes == CGM_UNLIMITED)
        return;

    /* A hint above the real container's limit would raise what a runtime takes from there. */
    cgm_parse_size("100%", &ram_bytes);
    budget_bytes = lesser(budget_bytes, ram_bytes);
    set(BUDGET_VARIABLE, budget_bytes);

    /* A limit would start a collector that the user has turned off. */
    if ((getenv(GO_VARIABLE) == NULL || holds(GO_VARIABLE, "")) && !holds("GOGC", "off"))
        set(GO_VARIABLE, go_limit_bytes(budget_bytes));
}
