/* writer.h: text for a stream or a buffer, in which names stay names. Nothing here allocates. */
#ifndef FORMATS_WRITER_H
#define FORMATS_WRITER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct character {
    uint32_t code;
    int length_bytes;
    bool valid;
};

struct character character_decode(const char *text);
bool character_is_unsafe(uint32_t code);

struct writer {
    void (*write)(void *target, const char *text, size_t length);
    void *target;
};

/* For our own words and numbers: the result must be shorter than 256 bytes. */
__attribute__((format(printf, 2, 3))) void writer_add(struct writer out, const char *format, ...);

/* Both add the enclosing quotes too. */
void writer_add_json(struct writer out, const char *text);
void writer_add_label(struct writer out, const char *path);

/* Adds `, "key": BYTES`, with null for CGM_UNLIMITED. */
void writer_add_json_size(struct writer out, const char *key, uint64_t bytes);

#endif
