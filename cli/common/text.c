#include "cli/common/text.h"

#include "cli/common/numbers.h"

#include <cgmalloc.h>
#include <inttypes.h>
#include <locale.h>
#include <stdbool.h>
#include <string.h>
#include <wchar.h>

#define WORD_BYTES_MAX 32 /* Longer than any command, option or file name. */

void text_for_terminal(char *escaped, size_t size, const char *text)
{
    size_t used = 0;

    while (*text != '\0') {
        struct character next = character_decode(text);
        char piece[16];
        int length;

        if (!next.valid || (next.length_bytes == 1 && character_is_unsafe(next.code)))
            length = snprintf(piece, sizeof(piece), "\\x%02x", (unsigned char)*text);
        else if (character_is_unsafe(next.code))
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
        struct character next = character_decode(escaped);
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
        struct character next = character_decode(escaped);
        if (character_columns(next) > room)
            break;
        fwrite(escaped, 1, (size_t)next.length_bytes, out);
        room -= character_columns(next);
        escaped += next.length_bytes;
    }
    fprintf(out, "%s%*s", cut ? "~" : "", room > 0 ? room : 0, "");
}

static void write_to_file(void *out, const char *text, size_t length)
{
    fwrite(text, 1, length, out);
}

struct writer text_writer(FILE *out)
{
    return (struct writer){write_to_file, out};
}

void text_print_json(FILE *out, const char *text)
{
    writer_add_json(text_writer(out), text);
}

void text_print_json_size(FILE *out, const char *key, uint64_t bytes)
{
    writer_add_json_size(text_writer(out), key, bytes);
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
