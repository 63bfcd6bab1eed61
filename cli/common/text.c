#include "cli/common/text.h"

#include "cli/common/numbers.h"

#include <cgmalloc.h>
#include <inttypes.h>
#include <locale.h>
#include <stdbool.h>
#include <string.h>
#include <wchar.h>

#define REPLACEMENT_CHARACTER 0xFFFDU
#define WORD_BYTES_MAX 32 /* Longer than any command, option or file name. */

struct character {
    uint32_t code;
    int length_bytes;
    bool valid;
};

/* Decodes UTF-8. A malformed sequence is taken one byte at a time. */
static struct character decode(const char *text)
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
static bool is_unsafe(uint32_t code)
{
    static const uint32_t ranges[][2] = {
        {0x0000, 0x001F}, {0x007F, 0x009F}, {0x061C, 0x061C}, {0x200B, 0x200B},
        {0x200E, 0x200F}, {0x2028, 0x202E}, {0x2060, 0x206F}, {0xFEFF, 0xFEFF},
    };

    for (size_t i = 0; i < ARRAY_COUNT(ranges); i++)
        if (code >= ranges[i][0] && code <= ranges[i][1])
            return true;
    return false;
}

void text_for_terminal(char *escaped, size_t size, const char *text)
{
    size_t used = 0;

    while (*text != '\0') {
        struct character next = decode(text);
        char piece[16];
        int length;

        if (!next.valid || (next.length_bytes == 1 && is_unsafe(next.code)))
            length = snprintf(piece, sizeof(piece), "\\x%02x", (unsigned char)*text);
        else if (is_unsafe(next.code))
            length = snprintf(piece, sizeof(piece), "\\u%04x", next.code);
        else if (next.code == '\\')
            length = snprintf(piece, sizeof(piece), "\\\\");
        else
            length = snprintf(piece, sizeof(piece), "%.*s", next.length_bytes, text);

        if (used + (size_t)length >= size)
            break;
        memcpy(escaped + used, piece, (size_t)length);
        used += (size_t)length;
        text += next.length_bytes;
    }
    escaped[used] = '\0';
}

void text_use_utf8(void)
{
    if (setlocale(LC_CTYPE, "C.UTF-8") == NULL)
        setlocale(LC_CTYPE, "");
}

static int character_columns(struct character character)
{
    int columns = wcwidth((wchar_t)character.code);
    return columns < 0 ? 1 : columns;
}

int text_columns(const char *escaped)
{
    int columns = 0;

    while (*escaped != '\0') {
        struct character next = decode(escaped);
        columns += character_columns(next);
        escaped += next.length_bytes;
    }
    return columns;
}

void text_print_fitted(FILE *out, const char *escaped, int columns)
{
    bool cut = text_columns(escaped) > columns;
    int room = cut ? columns - 1 : columns;

    while (*escaped != '\0') {
        struct character next = decode(escaped);
        if (character_columns(next) > room)
            break;
        fwrite(escaped, 1, (size_t)next.length_bytes, out);
        room -= character_columns(next);
        escaped += next.length_bytes;
    }
    fprintf(out, "%s%*s", cut ? "~" : "", room > 0 ? room : 0, "");
}

/* A quoted string in which an unsafe character is `prefix` and four hexadecimal digits. */
static void print_quoted(FILE *out, const char *text, const char *prefix)
{
    fputc('"', out);
    while (*text != '\0') {
        struct character next = decode(text);

        if (!next.valid || is_unsafe(next.code))
            fprintf(out, "%s%04x", prefix, next.code);
        else if (next.code == '"' || next.code == '\\')
            fprintf(out, "\\%c", *text);
        else
            fwrite(text, 1, (size_t)next.length_bytes, out);
        text += next.length_bytes;
    }
    fputc('"', out);
}

void text_print_json(FILE *out, const char *text)
{
    print_quoted(out, text, "\\u");
}

void text_print_json_size(FILE *out, const char *key, uint64_t bytes)
{
    if (bytes == CGM_UNLIMITED)
        fprintf(out, ", \"%s\": null", key);
    else
        fprintf(out, ", \"%s\": %" PRIu64, key, bytes);
}

void text_print_label(FILE *out, const char *path)
{
    /* Prometheus has no \u. No path holds "//", so two groups still never share a label. */
    print_quoted(out, path, "//u");
}

struct size_text text_size(uint64_t bytes)
{
    static const char units[] = "BKMGTPE";
    struct size_text size = {"max"};

    if (bytes == CGM_UNLIMITED)
        return size;

    size_t unit = 0;
    double value = (double)bytes;
    while (value >= 1023.95) {
        value /= 1024;
        unit++;
    }
    bool whole = bytes % ((uint64_t)1 << (10 * unit)) == 0;
    snprintf(size.text, sizeof(size.text), "%.*f%c", whole ? 0 : 1, value, units[unit]);
    return size;
}

/* Insertions, deletions, replacements and swaps of neighbours that turn one word into the other. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t a_length = strnlen(a, WORD_BYTES_MAX);
    size_t b_length = strnlen(b, WORD_BYTES_MAX);
    size_t cost[WORD_BYTES_MAX + 1][WORD_BYTES_MAX + 1] = {{0}};

    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t best = lesser(lesser(cost[i - 1][j], cost[i][j - 1]) + 1,
                                 cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = lesser(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[a_length][b_length];
}

const char *text_closest(const char *typed, const char *const *candidates, size_t count)
{
    const char *closest = NULL;
    size_t to_beat = strlen(typed) > 5 ? 3 : 2;

    for (size_t i = 0; i < count; i++) {
        if (candidates[i] == NULL)
            continue;
        bool is_part = strlen(typed) >= 3 && strstr(candidates[i], typed) != NULL;
        size_t distance = is_part ? 1 : edit_distance(typed, candidates[i]);
        if (distance < to_beat) {
            to_beat = distance;
            closest = candidates[i];
        }
    }
    return closest;
}
