/* memory.h: allocation for `profile`, which exits with a message if there is no memory. */
#ifndef CLI_PROFILE_MEMORY_H
#define CLI_PROFILE_MEMORY_H

#include "cli/common/message.h"

#include <stdlib.h>
#include <string.h>

static inline void *must(void *allocated)
{
    if (allocated == NULL)
        fail("out of memory");
    return allocated;
}

/* Makes room for one more in an array that only this has allocated. */
static inline void *grown(void *array, size_t count, size_t item_bytes)
{
    return (count & (count - 1)) != 0 ? array
                                      : must(reallocarray(array, count * 2 + 1, item_bytes));
}

static inline int compare_numbers(unsigned long long a, unsigned long long b)
{
    return (a > b) - (a < b);
}

#endif
