/* back_doors.c: reaches the allocator in each way but by name, and mixes the blocks. */
#include "tests/field/neighbours/neighbour.h"

#include <dlfcn.h>
#include <malloc.h>
#include <stdint.h>

#if defined(__x86_64__)
#define FIRST_VERSION "GLIBC_2.2.5"
#else
#define FIRST_VERSION "GLIBC_2.17"
#endif

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);
void old_cfree(void *block);
__asm__(".symver old_cfree, cfree@" FIRST_VERSION);

#define IN(library, name) ((__typeof__(name) *)(uintptr_t)dlsym(library, #name))

static void mix_through(void *library)
{
    void *block = NULL;

    free(IN(library, malloc)(100));
    free(IN(library, calloc)(10, 10));
    free(IN(library, realloc)(malloc(10), 1000));
    free(IN(library, reallocarray)(malloc(10), 10, 100));
    free(IN(library, memalign)(64, 100));
    free(IN(library, aligned_alloc)(64, 128));
    free(IN(library, valloc)(100));
    free(IN(library, pvalloc)(100));
    free(IN(library, __libc_malloc)(100));
    IN(library, __libc_free)(malloc(100));
    CHECK(IN(library, posix_memalign)(&block, 64, 100) == 0);
    CHECK(IN(library, malloc_usable_size)(block) == malloc_usable_size(block));
    CHECK(IN(library, mallinfo2)().uordblks == mallinfo2().uordblks);
    IN(library, free)(block);
}

int main(void)
{
    void *libc = dlopen("libc.so.6", RTLD_NOW);

    mix_through(libc);
    mix_through(RTLD_NEXT);
    ((__typeof__(free) *)(uintptr_t)dlvsym(libc, "cfree", FIRST_VERSION))(malloc(100));
    old_cfree(malloc(100));
    free(__libc_realloc(__libc_calloc(10, 10), 1000));
    free(__libc_memalign(64, 100));
    __libc_free(malloc(100));
    print_whether_limited(IN(libc, malloc)(PAST_BUDGET_BYTES));
}
