/* Built twice, with two names for HOLDER. The two are likely to be loaded at one address. */
#include <stdlib.h>

static void *volatile kept;

__attribute__((noinline)) void HOLDER(size_t bytes)
{
    kept = malloc(bytes);
}

/* It runs under the loader's lock. */
__attribute__((constructor)) static void start(void)
{
    kept = malloc(10);
    free(kept);
}

void hold(size_t bytes)
{
    HOLDER(bytes);
}
