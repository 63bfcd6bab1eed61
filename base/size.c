/*
 * size.c: sizes as people type them.
 *
 *     size   = "max" | number [blanks] [unit]
 *     number = digits | [digits] "." digits
 *     unit   = "B" | "%" | ("K" | "M" | "G" | "T" | "P" | "E") ["i"] ["B"]
 *
 * Case does not matter, nor do blanks around the whole. Every unit is binary.
 * The arithmetic is exact, and the result is rounded down to a byte.
 */
#include "base/size.h"

#include <errno.h>
#include <string.h>

#include "base/compiler.h"
#include "base/container.h"

#define DIGITS "0123456789"

struct decimal {
    uint128 whole; /* Stops growing at 2^64. */
    const char *fraction;
    size_t fraction_digits;
};

/* Steps over `word`, given in lower case, if the text starts with it. tolower needs a locale. */
static bool accept_word(const char **text, const char *word)
{
    const char *at = *text;

    for (; *word != '\0'; word++, at++) {
        int lower = *at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at;

        if (lower != *word)
            return false;
    }
    *text = at;
    return true;
}

static void skip_blanks(const char **text)
{
    /* A size pasted from a web page or a spreadsheet may hold a no-break space, wide or narrow. */
    do {
        *text += strspn(*text, " \t\n\v\f\r");
    } while (accept_word(text, "\xc2\xa0") || accept_word(text, "\xe2\x80\xaf"));
}

static bool accept_decimal(const char **text, struct decimal *number)
{
    size_t whole_digits = strspn(*text, DIGITS);

    for (size_t i = 0; i < whole_digits; i++) {
        number->whole = number->whole * 10 + (unsigned)(*(*text)++ - '0');
        if (number->whole > UINT64_MAX)
            number->whole = (uint128)UINT64_MAX + 1;
    }
    if (!accept_word(text, "."))
        return whole_digits > 0;
    number->fraction = *text;
    number->fraction_digits = strspn(*text, DIGITS);
    *text += number->fraction_digits;
    return number->fraction_digits > 0;
}

/* Returns the bytes in the unit, which are 1 if there is none. */
static uint64_t accept_unit(const char **text)
{
    static const char *const prefixes[] = {"k", "m", "g", "t", "p", "e"};
    uint64_t unit_bytes = 1;

    for (size_t i = 0; i < ARRAY_COUNT(prefixes); i++) {
        if (accept_word(text, prefixes[i])) {
            unit_bytes <<= 10 * (i + 1);
            accept_word(text, "i");
            break;
        }
    }
    accept_word(text, "b");
    return unit_bytes;
}

/* Rounds down. Long multiplication from the last digit is exact for any number of them. */
static uint128 multiply(const struct decimal *number, uint64_t factor)
{
    uint128 carry = 0;

    for (size_t i = number->fraction_digits; i-- > 0;)
        carry = ((uint128)factor * (unsigned)(number->fraction[i] - '0') + carry) / 10;
    return number->whole * factor + carry;
}

static int scale_by_percent(const struct decimal *number, uint64_t *bytes)
{
    struct container_facts container;

    /* More than all there is would be no budget, and is most likely a slip. */
    if (number->whole > 100 || (number->whole == 100 && number->fraction_digits > 0 &&
                                strspn(number->fraction, "0") < number->fraction_digits))
        return ERANGE;

    /* Guessing from RAM instead could give many times the budget that was meant. */
    if (container_facts("", &container) != 0)
        return EINVAL;
    *bytes = (uint64_t)(multiply(number, container.memory_bytes) / 100);
    return 0;
}

int size_parse(const char *text, uint64_t *bytes)
{
    struct decimal number = {0};
    uint64_t unit_bytes = 1;
    bool is_percent = false;

    if (text == NULL)
        return EINVAL;
    skip_blanks(&text);
    if (accept_word(&text, "max")) {
        number.whole = UINT64_MAX;
    } else if (accept_decimal(&text, &number)) {
        skip_blanks(&text);
        is_percent = accept_word(&text, "%");
        unit_bytes = is_percent ? 0 : accept_unit(&text);
    } else {
        return EINVAL;
    }
    skip_blanks(&text);

    /* "1.5" has lost its unit, and "1.000" may mean a thousand. */
    if (*text != '\0' || (unit_bytes == 1 && number.fraction_digits > 0))
        return EINVAL;
    if (is_percent)
        return scale_by_percent(&number, bytes);
    if (multiply(&number, unit_bytes) > UINT64_MAX)
        return ERANGE;
    *bytes = (uint64_t)multiply(&number, unit_bytes);
    return 0;
}
