#include "cli/common/buffer.h"

#include <string.h>
#include <sys/mman.h>

#define FIRST_BYTES 65536

void *buffer_append(struct buffer *buffer, const void *item, size_t bytes)
{
    if (bytes > buffer->capacity_bytes - buffer->used_bytes) {
        size_t capacity = 2 * buffer->capacity_bytes + bytes + FIRST_BYTES;
        void *data =
            buffer->data == NULL
                ? mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                : mremap(buffer->data, buffer->capacity_bytes, capacity, MREMAP_MAYMOVE);

        if (data == MAP_FAILED)
            return NULL;
        buffer->data = data;
        buffer->capacity_bytes = capacity;
    }
    buffer->used_bytes += bytes;
    return memcpy((char *)buffer->data + buffer->used_bytes - bytes, item, bytes);
}
