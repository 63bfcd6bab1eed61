#include "cli/common/output.h"

#include "cli/common/message.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool remove_temporary(const struct output *output)
{
    int error = errno;

    unlink(output->temporary);
    errno = error;
    return false;
}

bool output_begin(struct output *output, const char *path)
{
    /* mkstemp makes a private file, but the reader often runs as another user. */
    mode_t mask = umask(0);
    umask(mask);

    output->path = path;
    snprintf(output->temporary, sizeof(output->temporary), "%s.XXXXXX", path);
    int descriptor = mkstemp(output->temporary);
    if (descriptor < 0)
        return false;

    output->stream = fchmod(descriptor, 0666 & ~mask) == 0 ? fdopen(descriptor, "w") : NULL;
    if (output->stream != NULL)
        return true;
    close(descriptor);
    return remove_temporary(output);
}

bool output_finish(struct output *output)
{
    bool written = !ferror(output->stream);

    if (fclose(output->stream) == 0 && written && rename(output->temporary, output->path) == 0)
        return true;
    return remove_temporary(output);
}

void output_abandon(struct output *output)
{
    fclose(output->stream);
    remove_temporary(output);
}

bool output_is_stdout(const char *path)
{
    return path == NULL || strcmp(path, "-") == 0;
}

FILE *output_open_or_fail(struct output *output, const char *path)
{
    struct stat existing;

    if (output_is_stdout(path))
        return output->stream = stdout;
    if (lstat(path, &existing) == 0 && !S_ISREG(existing.st_mode))
        fail("--output: '%s' is not a regular file; redirect the output instead", path);
    if (!output_begin(output, path))
        fail("cannot write '%s': %s", path, strerror(errno));
    return output->stream;
}

void output_close_or_fail(struct output *output)
{
    if (output->stream != stdout && !output_finish(output))
        fail("cannot write '%s': %s", output->path, strerror(errno));
}
