#include "alloc/libc/shared/node_heap.h"

#include "alloc/libc/redirect.h"

#include <string.h>

/* The default limit is this and a few MiB for young objects. Any other is the user's. */
#define FLOOR_BYTES (256 * MIB)
#define YOUNG_BYTES (8 * MIB)
#define BASE_BYTES (16 * MIB) /* What node needs outside its heap. */

typedef size_t near_limit_fn(void *data, size_t limit_bytes, size_t first_limit_bytes);

static void *(*current_isolate)(void);
static void (*get_statistics)(void *isolate, size_t *statistics);
static void (*add_callback)(void *isolate, near_limit_fn *callback, void *data);
static void (*remove_callback)(void *isolate, near_limit_fn *callback, size_t lower_limit_bytes);
static char *(*next_getenv)(const char *name);
static _Atomic size_t heap_bytes; /* 0 once it has been used. */

static size_t give_way(void *data, size_t limit_bytes, size_t first_limit_bytes)
{
    (void)data;
    return max_u64(limit_bytes, first_limit_bytes);
}

/* Node's JavaScript reads this variable just before it runs the user's, so V8 may be called. */
static char *getenv_and_fit(const char *name)
{
    size_t bytes = strcmp(name, "NODE_DEBUG") == 0 ? atomic_exchange(&heap_bytes, 0) : 0;
    void *isolate = bytes != 0 ? current_isolate() : NULL;
    size_t statistics[64] = {0}; /* A v8::HeapStatistics, whose sixth field is the limit. */

    if (isolate != NULL)
        get_statistics(isolate, statistics);
    if (statistics[5] - FLOOR_BYTES < YOUNG_BYTES) {
        add_callback(isolate, give_way, NULL);
        remove_callback(isolate, give_way, bytes); /* The one call that lowers a limit. */
        add_callback(isolate, give_way, NULL);
    }
    return next_getenv(name);
}

static bool replace_getenv(const struct import *import, const void *unused)
{
    (void)unused;
    if (strcmp(import->name, "getenv") == 0)
        redirect_import(import, (uintptr_t)getenv_and_fit);
    return false;
}

#define FIND(pointer, name) ((pointer) = (__typeof__(pointer))modules_find_from(first, name))

void node_heap_fit(const struct link_map *libuv, uint64_t budget_bytes)
{
    const struct link_map *first = libc_first_map();

    store_relaxed(&heap_bytes, max_u64(budget_bytes, 2 * BASE_BYTES) - BASE_BYTES);
    if (budget_bytes < FLOOR_BYTES + BASE_BYTES && FIND(next_getenv, "getenv") &&
        FIND(current_isolate, "_ZN2v87Isolate10GetCurrentEv") &&
        FIND(get_statistics, "_ZN2v87Isolate17GetHeapStatisticsEPNS_14HeapStatisticsE") &&
        FIND(add_callback, "_ZN2v87Isolate24AddNearHeapLimitCallbackEPFmPvmmES1_") &&
        FIND(remove_callback, "_ZN2v87Isolate27RemoveNearHeapLimitCallbackEPFmPvmmEm"))
        module_any_import(libuv, replace_getenv, NULL);
}
