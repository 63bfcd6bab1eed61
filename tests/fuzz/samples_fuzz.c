/* The reader of sample files, and every format that it feeds. Input: a file without its hole. */
#include "cli/profile/print.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool is_reading; /* libFuzzer calls stat too. */

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
int __real_stat(const char *path, struct stat *status);

void __wrap_say(const char *format, ...)
{
    (void)format;
}

/* The paths in the input must not lead us to this machine's files. */
int __wrap_stat(const char *path, struct stat *status)
{
    if (!is_reading)
        return __real_stat(path, status);
    errno = ENOENT;
    return -1;
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

static void print_all(const struct profile *profile)
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);

    is_reading = true;
    print_table(out, profile);
    print_folded(out, profile);
    print_flame_graph(out, profile);
    fflush(out);
    for (size_t i = 0; i < length; i++) {
        if ((unsigned char)text[i] < ' ' && text[i] != '\n')
            abort();
    }
    /* It lists the places of all earlier inputs too, so it would slow a long run down. */
    if (last_place == NULL || last_place->id < 200)
        print_pprof(out, profile);
    is_reading = false;
    fclose(out);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct profile_header header = {0};

    memcpy(&header, data, size < sizeof(header) ? size : sizeof(header));
    if (reader_check_header(&header, size < sizeof(header) ? size : UINT64_MAX) != NULL ||
        header.used_bytes > size)
        return 0;

    struct profile_header *file = memcpy(malloc(header.used_bytes), data, header.used_bytes);

    for (enum moment moment = AT_NOW; moment <= AT_REFUSAL; moment++) {
        struct profile profile = {.query = {header.pid % 2 ? "/" : "acme", .moment = moment}};

        if (reader_add(&profile, file, header.pid % 4 < 2) == NULL)
            print_all(&profile);
        else if (profile.stack_count != 0)
            abort();
        profile_release(&profile);
    }
    free(file);
    return 0;
}
