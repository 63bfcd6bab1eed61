#include "base/line_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/syscall.h"

void line_reader_open(struct line_reader *reader, const char *path, char *buffer,
                      size_t buffer_bytes)
{
    long result;

    do {
        result = SYSCALL(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    } while (result == -EINTR);

    *reader = (struct line_reader){
        .descriptor = (int)result,
        .error = result < 0 ? (int)-result : 0,
        .buffer = buffer,
        .buffer_bytes = buffer_bytes,
    };
}

int line_reader_close(struct line_reader *reader)
{
    if (reader->descriptor >= 0)
        SYSCALL(close, reader->descriptor);
    reader->descriptor = -1;
    return reader->error;
}

/* Moves the unfinished line, which must not fill the buffer, to its front, and reads on. */
static void refill(struct line_reader *reader)
{
    long result;

    reader->end -= reader->start;
    memmove(reader->buffer, reader->buffer + reader->start, reader->end);
    reader->start = 0;

    do {
        result = SYSCALL(read, reader->descriptor, reader->buffer + reader->end,
                         reader->buffer_bytes - reader->end);
    } while (result == -EINTR);

    if (result > 0) {
        reader->end += (size_t)result;
        return;
    }
    if (result < 0)
        reader->error = (int)-result;
    else if (reader->end > 0)
        reader->buffer[reader->end++] = '\n'; /* The last line lacked its own. */
    line_reader_close(reader);
}

char *line_reader_next(struct line_reader *reader)
{
    bool skipping = false;

    for (;;) {
        char *line = reader->buffer + reader->start;
        size_t unread_bytes = reader->end - reader->start;
        char *newline = memchr(line, '\n', unread_bytes);

        if (newline != NULL) {
            *newline = '\0';
            reader->start += (size_t)(newline - line) + 1;
            if (!skipping)
                return line;
            skipping = false;
        } else if (reader->descriptor < 0) {
            return NULL;
        } else if (unread_bytes == reader->buffer_bytes) {
            skipping = true;
            reader->start = reader->end;
        } else {
            refill(reader);
        }
    }
}
