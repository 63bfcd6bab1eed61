#include "alloc/libc/sandbox.h"

#include "base/line_reader.h"
#include "base/os.h"

#include <string.h>

/* The loader has just opened, read and closed files, so any filter allows this much. */
void sandbox_detect(const char *supervisor_filters)
{
    struct line_reader reader;
    char buffer[2048];
    bool is_same = false;

    if (supervisor_filters == NULL)
        return;
    line_reader_open(&reader, "/proc/self/status", buffer, sizeof(buffer));
    for (const char *line; (line = line_reader_next(&reader)) != NULL;) {
        if (strncmp(line, "Seccomp", strlen("Seccomp")) == 0)
            is_same = strcmp(line + strcspn(line, "0123456789"), supervisor_filters) == 0;
    }
    line_reader_close(&reader);
    if (!is_same)
        os_note_sandbox();
}
