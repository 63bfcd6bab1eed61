/*
 * hints.c: with CGMALLOC_HINT, programs that ask how much RAM there is are told the budget.
 *
 * Java announces on stderr any option that it takes from the environment. So the one quiet way
 * to size its heap is to give it figures from which it works out a heap that just fits.
 */
#include "alloc/libc/environment.h"
#include "base/syscall.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* Besides its heap, a JVM needs about this much, and a share of the heap for its collector. */
#define JVM_BASE_BYTES (32 * MIB)
#define JVM_COLLECTOR_DIVISOR 32

/* Its default heap is a quarter of the RAM, and at most half of its limit on address space. */
#define JVM_RAM_FACTOR 4
#define JVM_ADDRESS_FACTOR 2

/* With less RAM it would pick another collector, in which no array can fill the heap. */
#define JVM_RAM_MIN_BYTES (2048 * MIB)

#define EXPORTED __attribute__((visibility("default")))

long __sysconf(int name);

/* These mark a free-threaded Python, any node, and node 18.18 or later. They are never called. */
extern void _Py_MergeZeroLocalRefcount(void) __attribute__((weak));
extern void napi_module_register(void) __attribute__((weak));
extern void node_api_create_external_string_latin1(void) __attribute__((weak));

/* Written while the library is loaded, before any thread can call it. */
static uint64_t budget_bytes = CGM_UNLIMITED;
static char **command_words;
static long (*next_sysconf)(int name) = __sysconf;

/* Two runtimes refuse to start with a hint that is right for their other versions. */
static void hide_unknown_hints(char **variables)
{
    static char no_python_hint[] = "PYTHONMALLOC=";
    static const char young_hint[] = "NODE_OPTIONS=--max-semi-space-size=";
    bool is_old_node =
        napi_module_register != NULL && node_api_create_external_string_latin1 == NULL;

    for (; *variables != NULL; variables++) {
        if (_Py_MergeZeroLocalRefcount != NULL && strcmp(*variables, "PYTHONMALLOC=malloc") == 0)
            *variables = no_python_hint;
        if (is_old_node && strncmp(*variables, young_hint, strlen(young_hint)) == 0) {
            char *option = strchr(*variables, '-');

            memset(option, ' ', strcspn(option, " "));
        }
    }
}

__attribute__((constructor(102))) static void take_hint(int count, char **words, char **variables)
{
    void *next = dlsym(RTLD_NEXT, "sysconf");

    (void)count;
    command_words = words;
    if (next != NULL)
        next_sysconf = (long (*)(int))(uintptr_t)next;
    budget_bytes = environment_hint();
    if (budget_bytes != CGM_UNLIMITED)
        hide_unknown_hints(variables);
}

static bool is_in_jvm(const void *address)
{
    Dl_info found;

    return dladdr(address, &found) != 0 && strstr(found.dli_fname, "/libjvm.so") != NULL;
}

/* ZGC needs many times its heap in address space, and is left alone too. */
static bool sizes_the_heap(const char *options)
{
    static const char *const names[] = {"-Xmx", "MaxHeapSize=", "MaxRAM", "+UseZGC"};

    for (size_t i = 0; options != NULL && i < ARRAY_COUNT(names); i++) {
        if (strstr(options, names[i]) != NULL)
            return true;
    }
    return false;
}

/* 0 if the user has chosen one. */
static uint64_t jvm_heap_bytes(void)
{
    uint64_t bytes = budget_bytes - budget_bytes / JVM_COLLECTOR_DIVISOR;

    for (char **word = command_words; *word != NULL; word++) {
        if (**word == '-' && sizes_the_heap(*word))
            return 0;
    }
    if (sizes_the_heap(environment_text("JAVA_TOOL_OPTIONS")) ||
        sizes_the_heap(environment_text("JDK_JAVA_OPTIONS")) ||
        sizes_the_heap(environment_text("_JAVA_OPTIONS")))
        return 0;
    bytes = max_u64(sub_or_zero(bytes, JVM_BASE_BYTES), JVM_BASE_BYTES / 2);
    return min_u64(bytes, UINT64_MAX / JVM_RAM_FACTOR);
}

static uint64_t ram_bytes_for(const void *caller)
{
    if (!is_in_jvm(caller))
        return budget_bytes;

    uint64_t heap_bytes = jvm_heap_bytes();

    return heap_bytes != 0 ? max_u64(JVM_RAM_FACTOR * heap_bytes, JVM_RAM_MIN_BYTES) : UINT64_MAX;
}

EXPORTED long sysconf(int name)
{
    long value = next_sysconf(name);

    if ((name != _SC_PHYS_PAGES && name != _SC_AVPHYS_PAGES) || value <= 0 ||
        budget_bytes == CGM_UNLIMITED)
        return value;

    uint64_t pages = ram_bytes_for(__builtin_return_address(0)) / os_page_bytes();

    return (long)min_u64((uint64_t)value, max_u64(pages, 1));
}

/* A JVM's first question about its address space is for its default heap. No limit is set. */
static int read_limit(__rlimit_resource_t resource, struct rlimit64 *limit, const void *caller)
{
    static _Atomic bool has_hinted;
    long result = SYSCALL(prlimit64, 0, resource, NULL, limit);

    if (result < 0) {
        errno = (int)-result;
        return -1;
    }
    if (resource != RLIMIT_AS || budget_bytes >= JVM_RAM_MIN_BYTES || !is_in_jvm(caller) ||
        atomic_exchange_explicit(&has_hinted, true, memory_order_relaxed))
        return 0;

    uint64_t heap_bytes = jvm_heap_bytes();

    if (heap_bytes != 0 && JVM_RAM_FACTOR * heap_bytes < JVM_RAM_MIN_BYTES)
        limit->rlim_cur = min_u64(limit->rlim_cur, JVM_ADDRESS_FACTOR * heap_bytes);
    return 0;
}

/* The two structures are the same on a 64-bit system. */
EXPORTED int getrlimit(__rlimit_resource_t resource, struct rlimit *limit)
{
    return read_limit(resource, (struct rlimit64 *)limit, __builtin_return_address(0));
}

EXPORTED int getrlimit64(__rlimit_resource_t resource, struct rlimit64 *limit)
{
    return read_limit(resource, limit, __builtin_return_address(0));
}
