#include "formats/writer.h"

#include <cgmalloc.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define REPLACEMENT_CHARACTER 0xFFFDU

/* Decodes UTF-8. A malformed sequence is taken one byte at a time. */
struct character character_decode(const char *text)
{
    static const uint32_t lowest_code[] = {0, 0, 0x80, 0x800, 0x10000};
    const struct character malformed = {REPLACEMENT_CHARACTER, 1, false};
    const unsigned char *bytes = (const unsigned char *)text;

    if (bytes[0] < 0x80)
        return (struct character){bytes[0], 1, true};
    if (bytes[0] < 0xC0 || bytes[0] >= 0xF8)
        return malformed;

    int length = 2 + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
    uint32_t code = bytes[0] & (0x7FU >> length);
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return malformed;
        code = code << 6 | (bytes[i] & 0x3FU);
    }
    if (code < lowest_code[length] || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
        return malformed;
    return (struct character){code, length, true};
}

/* Controls, line separators, invisible spaces, and the marks that reorder bidirectional text. */
bool character_is_unsafe(uint32_t code)
{
    static const uint32_t ranges[][2] = {
        {0x0000, 0x001F}, {0x007F, 0x009F}, {0x061C, 0x061C}, {0x200B, 0x200B},
        {0x200E, 0x200F}, {0x2028, 0x202E}, {0x2060, 0x206F}, {0xFEFF, 0xFEFF},
    };

    for (size_t i = 0; i < sizeof(ranges) / sizeof(ranges[0]); i++)
        if (code >= ranges[i][0] && code <= ranges[i][1])
            return true;
    return false;
}

void writer_add(struct writer out, const char *format, ...)
{
    char text[256];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    out.write(out.target, text, strlen(text));
}

/* A quoted string in which an unsafe character is `prefix` and four hexadecimal digits. */
static void add_quoted(struct writer out, const char *text, const char *prefix)
{
    out.write(out.target, "\"", 1);
    while (*text != '\0') {
        struct character next = character_decode(text);

        if (!next.valid || character_is_unsafe(next.code))
            writer_add(out, "%s%04x", prefix, next.code);
        else if (next.code == '"' || next.code == '\\')
            writer_add(out, "\\%c", *text);
        else
            out.write(out.target, text, (size_t)next.length_bytes);
        text += next.length_bytes;
    }
    out.write(out.target, "\"", 1);
}

void writer_add_json(struct writer out, const char *text)
{
    add_quoted(out, text, "\\u");
}

void writer_add_label(struct writer out, const char *path)
{
    /* Prometheus has no \u. No path holds "//", so two groups still never share a label. */
    add_quoted(out, path, "//u");
}

void writer_add_json_size(struct writer out, const char *key, uint64_t bytes)
{
    if (bytes == CGM_UNLIMITED)
        writer_add(out, ", \"%s\": null", key);
    else
        writer_add(out, ", \"%s\": %" PRIu64, key, bytes);
}
