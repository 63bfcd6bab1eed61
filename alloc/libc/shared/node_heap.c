#include "alloc/libc/shared/node_heap.h"

#include "alloc/libc/environment.h"
#include "alloc/libc/redirect.h"
#include "base/syscall.h"

#include <fcntl.h>
#include <limits.h>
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

/* Node 18's pthread key. Until V8 starts it is 0, and another's data would pass for an isolate. */
static const int *isolate_key;

/* V8 calls only the newest callback, so this one must leave for the user's to be called. */
static size_t give_way(void *isolate, size_t limit_bytes, size_t first_limit_bytes)
{
    remove_callback(isolate, give_way, 0);
    return max_u64(limit_bytes, first_limit_bytes);
}

/* Node's JavaScript reads this variable just before it runs the user's, so V8 may be called. */
static char *getenv_and_fit(const char *name)
{
    bool is_due = strcmp(name, "NODE_DEBUG") == 0 && (isolate_key == NULL || *isolate_key != 0);
    void *isolate = is_due ? current_isolate() : NULL;
    size_t bytes = isolate != NULL ? atomic_exchange(&heap_bytes, 0) : 0;
    size_t statistics[64] = {0}; /* A v8::HeapStatistics, whose sixth field is the limit. */

    if (bytes != 0)
        get_statistics(isolate, statistics);
    if (statistics[5] - FLOOR_BYTES < YOUNG_BYTES) {
        add_callback(isolate, give_way, isolate);
        remove_callback(isolate, give_way, bytes); /* The one call that lowers a limit. */
        add_callback(isolate, give_way, isolate);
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

/* Such an option may ask for just what the default is. V8 takes "_" for "-". */
static bool sets_limit(const char *options, size_t length)
{
    static const char names[][20] = {"max-old-space-size", "max_old_space_size", "max-heap-size",
                                     "max_heap_size"};

    for (size_t i = 0; i < ARRAY_COUNT(names); i++) {
        if (memmem(options, length, names[i], strlen(names[i])) != NULL)
            return true;
    }
    return false;
}

static bool user_sets_limit(void)
{
    const char *options = environment_text("NODE_OPTIONS");
    char words[PATH_MAX];
    long file = SYSCALL(openat, AT_FDCWD, "/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    long length = file < 0 ? 0 : SYSCALL(read, file, words, sizeof(words));

    if (file >= 0)
        SYSCALL(close, file);
    return (length > 0 && sets_limit(words, (size_t)length)) ||
           (options != NULL && sets_limit(options, strlen(options)));
}

#define FIND(pointer, name)                                                                        \
    ((pointer) = (__typeof__(pointer))(uintptr_t)modules_find_from(first, name))

void node_heap_fit(const struct link_map *libuv, uint64_t budget_bytes)
{
    const struct link_map *first = libc_first_map();

    store_relaxed(&heap_bytes, max_u64(budget_bytes, 2 * BASE_BYTES) - BASE_BYTES);
    FIND(isolate_key, "_ZN2v88internal7Isolate12isolate_key_E");
    if (budget_bytes < FLOOR_BYTES + BASE_BYTES && FIND(next_getenv, "getenv") &&
        FIND(current_isolate, "_ZN2v87Isolate10GetCurrentEv") &&
        FIND(get_statistics, "_ZN2v87Isolate17GetHeapStatisticsEPNS_14HeapStatisticsE") &&
        FIND(add_callback, "_ZN2v87Isolate24AddNearHeapLimitCallbackEPFmPvmmES1_") &&
        FIND(remove_callback, "_ZN2v87Isolate27RemoveNearHeapLimitCallbackEPFmPvmmEm") &&
        !user_sets_limit())
        module_any_import(libuv, replace_getenv, NULL);
}
