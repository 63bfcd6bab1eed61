/* buffer.h: an array that grows without malloc, which an outer run's budget may refuse. */
#ifndef CLI_COMMON_BUFFER_H
#define CLI_COMMON_BUFFER_H

#include <stddef.h>

struct buffer {
    void *data;
    size_t used_bytes;
    size_t capacity_bytes;
};

/* Copies `bytes` to the end, which may move the rest. Returns the copy, or NULL. */
void *buffer_append(struct buffer *buffer, const void *item, size_t bytes);

#endif
