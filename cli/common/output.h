/* output.h: replaces a file in one step, so that a reader never finds half of it. */
#ifndef CLI_COMMON_OUTPUT_H
#define CLI_COMMON_OUTPUT_H

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

struct output {
    FILE *stream;
    const char *path;
    char temporary[PATH_MAX + sizeof(".XXXXXX")];
};

/* Both return false with errno set, and then leave the folder as it was. */
bool output_begin(struct output *output, const char *path);
bool output_finish(struct output *output);

void output_abandon(struct output *output);

/* The same for the value of --output, where NULL and "-" mean stdout. */
bool output_is_stdout(const char *path);
FILE *output_open_or_fail(struct output *output, const char *path);
void output_close_or_fail(struct output *output);

#endif
