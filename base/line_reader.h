/* line_reader.h: reads a text file line by line, without stdio or allocation. */
#ifndef BASE_LINE_READER_H
#define BASE_LINE_READER_H

#include <stdbool.h>
#include <stddef.h>

struct line_reader {
    int descriptor; /* Negative once there is nothing more to read. */
    int error;      /* Why opening or reading failed, or 0. */
    char *buffer;
    size_t buffer_bytes;
    size_t start; /* buffer[start..end) is read but not yet returned. */
    size_t end;
};

/* A file that cannot be opened has no lines; line_reader_close gives the reason. */
void line_reader_open(struct line_reader *reader, const char *path, char *buffer,
                      size_t buffer_bytes);

/*
 * The next line without its newline, which the caller may modify until the next
 * call, or NULL after the last. A line that does not fit the buffer is skipped.
 */
char *line_reader_next(struct line_reader *reader);

/* Returns 0, or the error number that cut the file short. */
int line_reader_close(struct line_reader *reader);

#endif
