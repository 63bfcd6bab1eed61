/*
 * witness.c: preloaded beside the library, it logs whose malloc each process has.
 *
 * The loader only warns about a preload that it cannot load, and a program may
 * bring its own malloc, so a workload can pass without ever having called ours.
 *
 * Appends to the file WITNESS_LOG a line "PROGRAM ours 0|1" at start, and
 * "PROGRAM peak BYTES" at a normal exit.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <cgmalloc.h>

/* Null in a process that does not have the library. */
#pragma weak cgm_get
#pragma weak cgm_home
#pragma weak cgm_is_malloc
#pragma weak cgm_owner

static void log_fact(const char *fact, uint64_t value)
{
    const char *path = getenv("WITNESS_LOG");
    int log = path == NULL ? -1 : open(path, O_WRONLY | O_APPEND | O_CLOEXEC);

    if (log < 0)
        return;
    dprintf(log, "%s %s %" PRIu64 "\n", program_invocation_short_name, fact, value);
    close(log);
}

__attribute__((constructor)) static void log_whose_malloc(void)
{
    void *object = calloc(1, 1);

    log_fact("ours", cgm_owner != NULL && cgm_owner(object) != 0 && cgm_is_malloc());
    free(object);
}

__attribute__((destructor)) static void log_peak(void)
{
    uint64_t peak_bytes;

    if (cgm_get != NULL && cgm_get(cgm_home(), CGM_PEAK, &peak_bytes) == 0)
        log_fact("peak", peak_bytes);
}
