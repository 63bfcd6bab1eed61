/* numbers.h: arithmetic on sizes and times. */
#ifndef CLI_COMMON_NUMBERS_H
#define CLI_COMMON_NUMBERS_H

#include <stdint.h>

#define ARRAY_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MIB ((uint64_t)1 << 20)

static inline uint64_t lesser(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t greater(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t sub_or_zero(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static inline uint64_t add_or_max(uint64_t a, uint64_t b)
{
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

/* total * part / whole, without overflow, and 0 if the whole is. */
static inline uint64_t share_of(uint64_t total, uint64_t part, uint64_t whole)
{
    return whole == 0 ? 0 : (uint64_t)((double)total * (double)part / (double)whole);
}

#endif
