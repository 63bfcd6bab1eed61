/*
 * runtime.c: tells from the stack whether an allocation is the language runtime's own.
 *
 * Wrapping those functions would miss the loader, which calls malloc through a pointer of its own,
 * and every runtime that is linked statically or comes with a plugin. Only a refusal pays for this.
 */
#include "alloc/libc/module.h"
#include "alloc/profile/unwind.h"

#include <string.h>

/* These end the process if they get no memory, or lose a destructor or a thread's value. */
#define EACH_NEEDY_FUNCTION(X)                                                                     \
    X(__cxa_allocate_exception)                                                                    \
    X(__cxa_allocate_dependent_exception)                                                          \
    X(__cxa_rethrow_primary_exception)                                                             \
    X(__cxa_get_globals)                                                                           \
    X(__cxa_thread_atexit_impl)                                                                    \
    X(__cxa_atexit)                                                                                \
    X(pthread_setspecific)

/* A program that has its own copy of one need not export it, but the linker then binds these. */
#define DECLARE(name) extern void linked_##name(void) __asm__(#name) __attribute__((weak));
#define AS_ENTRY(name) {#name, linked_##name},

EACH_NEEDY_FUNCTION(DECLARE)

static const struct {
    const char *name;
    function *linked;
} needy[] = {EACH_NEEDY_FUNCTION(AS_ENTRY)};

/* A needy function may call malloc through a helper, and a wrapper may lie in between. */
#define FOREIGN_FRAMES_MAX 3
#define FRAMES_MAX 24 /* Linked statically, we cannot tell where our own frames end. */

struct search {
    unsigned frame_count;
    unsigned foreign_count;
    bool is_shared_library;
    bool is_found;
};

static bool is_needy(const struct link_map *module, uintptr_t start)
{
    for (size_t i = 0; i < ARRAY_COUNT(needy); i++) {
        if (start == (uintptr_t)needy[i].linked || start == module_address(module, needy[i].name))
            return true;
    }
    return false;
}

/*
 * The loader needs memory for thread-local storage, OpenMP for each team, and TBB hangs for good if
 * it is refused while it sets up. All three also call the program, so they count only as the direct
 * caller. What omp_alloc and TBB's allocators ask for is the program's.
 */
static bool is_needy_throughout(const struct search *search, const struct link_map *module,
                                uintptr_t start)
{
    if (strstr(module->l_name, "/libtbb.so") != NULL)
        return start != module_address(module, "_ZN3tbb6detail2r115allocate_memoryEm") &&
               start != module_address(module, "_ZN3tbb6detail2r122cache_aligned_allocateEm");
    if (search->is_shared_library && module_defines(module, "GOMP_parallel"))
        return start != module_address(module, "omp_aligned_alloc") &&
               start != module_address(module, "omp_aligned_calloc") &&
               start != module_address(module, "omp_realloc");
    return module_defines(module, "_dl_allocate_tls");
}

static bool look_at_frame(const struct native_frame *frame, void *argument)
{
    struct search *search = argument;
    const struct link_map *module = &frame->module->map;
    uintptr_t start = frame->start;
    bool is_foreign = !frame->module->is_ours;

    if (start == 0 || frame->module->end == 0)
        return false;
    search->is_shared_library |= !is_foreign && strstr(module->l_name, "libcgmalloc.so") != NULL;
    search->foreign_count += is_foreign;
    search->is_found = is_needy(module, start) || (is_foreign && search->foreign_count == 1 &&
                                                   is_needy_throughout(search, module, start));
    return !search->is_found && search->foreign_count < FOREIGN_FRAMES_MAX &&
           ++search->frame_count < FRAMES_MAX;
}

/* The record that the C++ ABI keeps for each thread. */
struct exception_globals {
    void *caught;
    unsigned uncaught_count;
};

/* Only destructors run while an exception passes, and a second one from there is fatal. */
static bool is_unwinding(void)
{
    typedef const struct exception_globals *get_fn(void);
    function *volatile get = linked___cxa_get_globals;

    return get != NULL && ((get_fn *)get)()->uncaught_count != 0;
}

/* The stack comes first, because asking for that record may itself allocate. */
bool runtime_is_allocating(void)
{
    struct search search = {0};

    unwind_each_frame(NULL, look_at_frame, &search);
    return search.is_found || (search.frame_count != 0 && is_unwinding());
}
