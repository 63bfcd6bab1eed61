#include "base/name.h"

#include "formats/writer.h"

#include <cgmalloc.h>
#include <errno.h>
#include <string.h>

int name_check(const char *name, size_t length)
{
    if (length > CGM_NAME_MAX)
        return ENAMETOOLONG;
    if (length <= 2 && memcmp(name, "..", length) == 0)
        return EINVAL;

    for (size_t at = 0; at < length;) {
        struct character next = character_decode(name + at);
        bool is_control = next.code < ' ' || (next.code >= 0x7F && next.code <= 0x9F);

        if (!next.valid || is_control || next.code == '/')
            return EINVAL;
        at += (size_t)next.length_bytes;
    }
    return 0;
}
