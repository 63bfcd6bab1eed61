/* Sizes as text. Input: the text. */
#include "base/size.h"
#include "tests/fuzz/fuzz.h"

#include <ctype.h>

#define UNTOUCHED 0x5EA1EDU

static void require_result(const char *text, int error, uint64_t bytes)
{
    uint64_t parsed = UNTOUCHED;

    test_require(size_parse(text, &parsed) == error && parsed == bytes);
}

/* Digits and at most one letter are simple enough to work out another way. */
static void check_against_strtoull(const char *text)
{
    static const char units[] = "KMGTPE";
    const char *unit = text + strspn(text, "0123456789");

    if (unit == text || strlen(unit) > 1 || strchr(units, *unit) == NULL)
        return;

    unsigned shift = *unit == '\0' ? 0 : 10 * (unsigned)(strchr(units, *unit) - units + 1);

    errno = 0;
    uint64_t number = strtoull(text, NULL, 10);

    if (errno == ERANGE || number > UINT64_MAX >> shift)
        require_result(text, ERANGE, UNTOUCHED);
    else
        require_result(text, 0, number << shift);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = take_text(&data, &size);
    char *padded = NULL;
    uint64_t bytes = UNTOUCHED;
    int error = size_parse(text, &bytes);

    test_require(error == 0 || ((error == EINVAL || error == ERANGE) && bytes == UNTOUCHED));

    /* Neither case nor blanks around it matter. */
    for (char *at = text; *at != '\0'; at++)
        *at = (char)toupper((unsigned char)*at);
    test_require(asprintf(&padded, " %s\t\n", text) > 0);
    require_result(padded, error, bytes);
    check_against_strtoull(text);

    test_libc_free(padded);
    test_libc_free(text);
    return 0;
}
