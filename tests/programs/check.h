/* check.h: for programs that cannot use cmocka, which Debian ships only as a shared library. */
#ifndef TESTS_PROGRAMS_CHECK_H
#define TESTS_PROGRAMS_CHECK_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) check_that(condition, #condition, __func__, __LINE__)

static inline void check_that(bool holds, const char *text, const char *function, int line)
{
    if (holds)
        return;
    fprintf(stderr, "%s, line %d: expected %s\n", function, line, text);
    _Exit(1);
}

#endif
