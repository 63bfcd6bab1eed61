/* fuzz.h: what every fuzz target defines, and cuts its input with. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include "tests/support/test.h"

/* Aborts on a fault, and otherwise returns 0. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/*
 * Takes the input up to the next '|', as a string. It is in libc's memory, where the sanitizer
 * sees an overrun: release it with test_libc_free.
 */
static inline char *take_text(const uint8_t **data, size_t *size)
{
    const uint8_t *bar = memchr(*data, '|', *size);
    size_t length = bar != NULL ? (size_t)(bar - *data) : *size;
    char *text = strndup((const char *)*data, length);

    test_require(text != NULL);
    *data += length + (bar != NULL);
    *size -= length + (bar != NULL);
    return text;
}

/* Whether `text` is one line that begins as all of the library's do. */
static inline bool is_one_line_of_ours(const char *text)
{
    const char *end = strchr(text, '\n');

    return strncmp(text, "cgmalloc: ", strlen("cgmalloc: ")) == 0 && end != NULL && end[1] == '\0';
}

#endif
