/* with_jemalloc.c: mixes the mallocx family with malloc's. */
#include "tests/field/neighbours/neighbour.h"

#include <dlfcn.h>
#include <jemalloc/jemalloc.h>
#include <stdint.h>
#include <string.h>

int main(void)
{
    const int flags = MALLOCX_ALIGN(4096) | MALLOCX_ZERO;
    char *block = mallocx(700, flags);
    const char *version;
    size_t version_bytes = sizeof(version);

    CHECK(sallocx(block, 0) == nallocx(700, flags) && xallocx(block, 1, 0, 0) >= 700);
    memset(block, 1, 700);
    free(memset(malloc(50000), 1, 50000));
    block = rallocx(block, 50000, flags);
    CHECK((uintptr_t)block % 4096 == 0 && block[699] == 1 && memchr(block + 700, 1, 49300) == NULL);
    free(block);
    dallocx(malloc(700), 0);
    sdallocx(malloc(700), 700, 0);
    free(((__typeof__(mallocx) *)(uintptr_t)dlsym(RTLD_DEFAULT, "mallocx"))(700, 0));
    CHECK(mallctl("version", &version, &version_bytes, NULL, 0) == 0);
    print_whether_limited(mallocx(PAST_BUDGET_BYTES, 0));
    return 0;
}
