#include "alloc/libc/environment.h"

#include "alloc/libc/seam.h"
#include "base/size.h"
#include "base/text.h"

#include <errno.h>
#include <string.h>
#include <sys/auxv.h>

bool environment_is_taken;

const char *environment_text(const char *name)
{
    size_t length = strlen(name);

    if (environment_is_taken || getauxval(AT_SECURE) != 0)
        return NULL;
    for (char **entry = libc_variables(); entry != NULL && *entry != NULL; entry++) {
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
            return (*entry)[length + 1] != '\0' ? *entry + length + 1 : NULL;
    }
    return NULL;
}

uint64_t environment_size(const char *name, uint64_t default_bytes)
{
    const char *text = environment_text(name);
    uint64_t bytes = default_bytes;
    int error = text == NULL ? 0 : size_parse(text, &bytes);

    if (error == ERANGE)
        report_and_exit("%s \"%s\": too large", name, text);
    if (error != 0)
        report_and_exit("%s \"%s\": not a size, such as 512M, 1.5G, 80%s or max", name, text, "%");
    return bytes;
}

bool environment_switch(const char *name, bool default_value)
{
    const char *text = environment_text(name);

    if (text == NULL)
        return default_value;
    if (strcmp(text, "0") != 0 && strcmp(text, "1") != 0)
        report_and_exit("%s \"%s\": must be 0 or 1", name, text);
    return text[0] == '1';
}
