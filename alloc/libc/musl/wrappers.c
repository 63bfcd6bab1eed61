/* wrappers.c: see fork_locks.c. A static program has musl's own fflush: see archive.c. */
#include "alloc/libc/fork.h"
#include "alloc/libc/module.h"

#include <stdio.h>

EXPORTED __attribute__((weak)) int fflush(FILE *stream)
{
    static function *_Atomic next;
    int (*flush)(FILE *) = (int (*)(FILE *))modules_recall_wrapped("fflush", &next);

    if (stream != NULL)
        return flush(stream);
    fork_hold_off();

    int result = flush(NULL);

    fork_allow();
    return result;
}
