#include "base/name.h"

#include "base/compiler.h"

#include <cgmalloc.h>
#include <errno.h>
#include <string.h>

/* Decodes one UTF-8 character and returns its length, or 0 if it is malformed. */
static size_t decode(const unsigned char *bytes, size_t available, uint32_t *character)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = (size_t)__builtin_clz(~((uint32_t)bytes[0] << 24));

    *character = bytes[0] & (0x7FU >> length);
    if (length == 0)
        return 1;
    if (length == 1 || length > 4 || length > available)
        return 0;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        *character = *character << 6 | (bytes[i] & 0x3FU);
    }

    bool is_surrogate = *character >= 0xD800 && *character <= 0xDFFF;

    return *character < smallest[length] || *character > 0x10FFFF || is_surrogate ? 0 : length;
}

int name_check(const char *name, size_t length)
{
    if (length > CGM_NAME_MAX)
        return ENAMETOOLONG;
    if (length <= 2 && memcmp(name, "..", length) == 0)
        return EINVAL;

    for (size_t at = 0; at < length;) {
        uint32_t character;
        size_t step = decode((const unsigned char *)name + at, length - at, &character);
        bool is_control = character < ' ' || (character >= 0x7F && character <= 0x9F);

        if (step == 0 || is_control || character == '/')
            return EINVAL;
        at += step;
    }
    return 0;
}
