/*
 * hints.c: with CGMALLOC_HINT, programs that ask how much RAM there is are told the budget.
 *
 * Only the shared library has this file: a hint comes from `cgmalloc run`, which preloads it.
 */
#include "alloc/libc/environment.h"
#include "base/syscall.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

/* Besides its heap, a JVM needs about this much, and a share of the heap for its collector. */
#define JVM_BASE_BYTES (32 * MIB)
#define JVM_COLLECTOR_DIVISOR 32

/* By default its heap is a quarter of the RAM; or half, where that makes it smaller than this. */
#define JVM_SMALL_HEAP_BYTES (124 * MIB)

long __sysconf(int name);

/* Only a free-threaded Python has this function. */
extern void _Py_MergeZeroLocalRefcount(void *object) __attribute__((weak));

/* Written while the library is loaded, before any thread can call it. */
static uint64_t budget_bytes = CGM_UNLIMITED;
static long (*next_sysconf)(int name) = __sysconf;

/* That Python refuses to start with the variable that tells others to use malloc. */
static void hide_python_hint(char **variables)
{
    static char unset[] = "PYTHONMALLOC=";

    for (; *variables != NULL; variables++) {
        if (strcmp(*variables, "PYTHONMALLOC=malloc") == 0)
            *variables = unset;
    }
}

__attribute__((constructor(102))) static void take_hint(int count, char **words, char **variables)
{
    void *next = dlsym(RTLD_NEXT, "sysconf");

    (void)count;
    (void)words;
    if (next != NULL)
        next_sysconf = (long (*)(int))(uintptr_t)next;
    budget_bytes = environment_hint();
    if (budget_bytes != CGM_UNLIMITED && _Py_MergeZeroLocalRefcount != NULL)
        hide_python_hint(variables);
}

static bool is_in_jvm(const void *address)
{
    Dl_info found;

    return dladdr(address, &found) != 0 && strstr(found.dli_fname, "/libjvm.so") != NULL;
}

/*
 * Java announces on stderr any option that it takes from the environment, so this is the one
 * quiet way to size its heap. It gets the RAM from which it works out a heap that just fits.
 */
static uint64_t ram_for_jvm(void)
{
    uint64_t heap_bytes =
        max_u64(sub_or_zero(budget_bytes - budget_bytes / JVM_COLLECTOR_DIVISOR, JVM_BASE_BYTES),
                JVM_BASE_BYTES / 2);

    return min_u64(heap_bytes, UINT64_MAX / 4) * (heap_bytes < JVM_SMALL_HEAP_BYTES ? 2 : 4);
}

__attribute__((visibility("default"))) long sysconf(int name)
{
    long value = next_sysconf(name);

    if ((name != _SC_PHYS_PAGES && name != _SC_AVPHYS_PAGES) || value <= 0 ||
        budget_bytes == CGM_UNLIMITED)
        return value;

    uint64_t bytes = is_in_jvm(__builtin_return_address(0)) ? ram_for_jvm() : budget_bytes;

    return (long)min_u64((uint64_t)value, max_u64(bytes / os_page_bytes(), 1));
}
