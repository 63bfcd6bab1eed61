/* text.h: formatting and error messages. We cannot use stdio, because it allocates. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include "base/hooks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

/* Like snprintf's buffer: always terminated, and `length` counts what did not fit too. */
struct text {
    char *buffer;
    size_t size;
    size_t length;
};

struct text text_in(char *buffer, size_t size);

/* Knows %s, %p, %u and PRIu64, with a width. Control characters in a %s become '?'. */
PRINTF_LIKE(2) void text_add(struct text *text, const char *format, ...);
void text_add_limit(struct text *text, uint64_t bytes); /* The number, or "max". */

/* Each writes one line, "cgmalloc: ...", to stderr. */
PRINTF_LIKE(1) SLOW_PATH void report(const char *format, ...);
#define report_and_abort(...) (report(__VA_ARGS__), abort())

/* For a setting or a ledger that cannot be honoured: exits with status 125. */
#define report_and_exit(...) (report(__VA_ARGS__), _exit(125))

/* Checked in the debug build only, but always compiled. */
#define debug_assert(condition)                                                                    \
    (CGM_DEBUG && !(condition)                                                                     \
         ? report_and_abort("%s:%u: broken invariant: %s", __FILE__, __LINE__, #condition)         \
         : (void)0)

#endif
