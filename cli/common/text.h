/* text.h: names and sizes as text that is safe where it is going. */
#ifndef CLI_COMMON_TEXT_H
#define CLI_COMMON_TEXT_H

#include "formats/writer.h"

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* The most that text_for_terminal makes of one byte: "\x1b". */
#define TEXT_ESCAPE_FACTOR 4

/* Copies as much as fits, with backslash escapes for whatever a terminal would act on or hide. */
void text_for_terminal(char *escaped, size_t size, const char *text);

/* Comes before text is measured. Names are UTF-8 whatever the user's locale is. */
void text_use_utf8(void);

/* These two take text from text_for_terminal. The second pads or cuts it to `columns`. */
int text_columns(const char *escaped);
void text_print_fitted(FILE *out, const char *escaped, int columns);

struct writer text_writer(FILE *out);

/* Prints the enclosing quotes too. */
void text_print_json(FILE *out, const char *text);

/* Prints `, "key": BYTES`, with null for CGM_UNLIMITED. */
void text_print_json_size(FILE *out, const char *key, uint64_t bytes);

struct size_text {
    char text[16];
};

/* Rounded for people: "512B", "1.5M", "64M" or "max". */
struct size_text text_size(uint64_t bytes);

/* The candidate that `typed` is probably a slip for, or NULL. Skips NULL candidates. */
const char *text_closest(const char *typed, const char *const *candidates, size_t count);

#endif
