/* neighbour.h: for programs that are run under CGMALLOC_MAX=64M, or with no budget. */
#ifndef TESTS_FIELD_NEIGHBOURS_NEIGHBOUR_H
#define TESTS_FIELD_NEIGHBOURS_NEIGHBOUR_H

#include "tests/programs/check.h"

#include <stddef.h>

#define PAST_BUDGET_BYTES ((size_t)100 << 20)

static inline void print_whether_limited(const void *large_block)
{
    puts(large_block == NULL ? "limited" : "unlimited");
}

#endif
