/* flush.c: see fork_locks.c. In a static program musl's own fflush would win over this. */
#include "alloc/libc/fork.h"
#include "alloc/libc/module.h"

#include <stdio.h>

EXPORTED int fflush(FILE *stream)
{
    static function *_Atomic next;

    if (load_relaxed(&next) == NULL)
        store_relaxed(&next, modules_find_wrapped("fflush"));

    int (*flush)(FILE *) = (int (*)(FILE *))load_relaxed(&next);

    if (stream != NULL)
        return flush(stream);
    fork_hold_off();

    int result = flush(NULL);

    fork_allow();
    return result;
}
