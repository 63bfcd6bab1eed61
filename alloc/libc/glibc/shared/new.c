/*
 * new.c: C++'s operator new and operator delete, without a C++ runtime of our own.
 *
 * We define every operator, or a program that is linked with jemalloc would get that library's,
 * outside the budget. The C++ runtime is looked up only after a failure.
 *
 * Each operator works in one of three ways:
 *
 *   1. Usually it is malloc's or free's fast path.
 *   2. If another malloc wins, it calls that.
 *   3. If the program replaces any operator, or we stand aside for an allocator, it passes the call
 *      to the definition that it hides. The C++ runtime's operators know which others to call.
 */
#include "accounting/stock/home.h"
#include "accounting/stock/task.h"
#include "alloc/libc/code.h"
#include "alloc/libc/glibc/shared/stand_in.h"
#include "alloc/libc/winner.h"
#include "alloc/object/object.h"

#include <stdlib.h>
#include <string.h>

/* X(name, libstdc++'s version of it, is aligned, throws). "nw" and "dl" are not for arrays. */
#define EACH_NEW(X)                                                                                \
    X(_Znwm, "GLIBCXX_3.4", false, true)                                                           \
    X(_Znam, "GLIBCXX_3.4", false, true)                                                           \
    X(_ZnwmRKSt9nothrow_t, "GLIBCXX_3.4", false, false)                                            \
    X(_ZnamRKSt9nothrow_t, "GLIBCXX_3.4", false, false)                                            \
    X(_ZnwmSt11align_val_t, "CXXABI_1.3.11", true, true)                                           \
    X(_ZnamSt11align_val_t, "CXXABI_1.3.11", true, true)                                           \
    X(_ZnwmSt11align_val_tRKSt9nothrow_t, "CXXABI_1.3.11", true, false)                            \
    X(_ZnamSt11align_val_tRKSt9nothrow_t, "CXXABI_1.3.11", true, false)
#define EACH_DELETE(X)                                                                             \
    X(_ZdlPv, "GLIBCXX_3.4")                                                                       \
    X(_ZdaPv, "GLIBCXX_3.4")                                                                       \
    X(_ZdlPvRKSt9nothrow_t, "GLIBCXX_3.4")                                                         \
    X(_ZdaPvRKSt9nothrow_t, "GLIBCXX_3.4")                                                         \
    X(_ZdlPvm, "CXXABI_1.3.9")                                                                     \
    X(_ZdaPvm, "CXXABI_1.3.9")                                                                     \
    X(_ZdlPvSt11align_val_t, "CXXABI_1.3.11")                                                      \
    X(_ZdaPvSt11align_val_t, "CXXABI_1.3.11")                                                      \
    X(_ZdlPvmSt11align_val_t, "CXXABI_1.3.11")                                                     \
    X(_ZdaPvmSt11align_val_t, "CXXABI_1.3.11")                                                     \
    X(_ZdlPvSt11align_val_tRKSt9nothrow_t, "CXXABI_1.3.11")                                        \
    X(_ZdaPvSt11align_val_tRKSt9nothrow_t, "CXXABI_1.3.11")

#define AS_ENUMERATOR(name, ...) FORM##name,
#define AS_TEXT(name, ...) #name,

enum form {
    EACH_NEW(AS_ENUMERATOR) EACH_DELETE(AS_ENUMERATOR) FORM_COUNT
};

static const char form_names[FORM_COUNT][40] = {EACH_NEW(AS_TEXT) EACH_DELETE(AS_TEXT)};

/* Every form has at most three arguments, all in registers, so one type can pass them on. */
typedef void *new_fn(size_t size, size_t second, size_t third);
typedef void delete_fn(void *object, size_t second, size_t third);
typedef void new_handler(void);

/* Written by operators_start. */
static bool is_decided, is_cxx, is_direct, passes_on;
static uintptr_t hidden[FORM_COUNT];

/* ---- Who serves ---- */

static bool is_runtime(const struct link_map *module)
{
    const char *name = module_file_name(module);

    return strncmp(name, "libstdc++.", 10) == 0 || strncmp(name, "libc++.", 7) == 0 ||
           strncmp(name, "libc++abi.", 10) == 0;
}

static void operators_start(void)
{
    bool is_past_us = false;

    passes_on = foreign_allocator.name != NULL;
    FOR_EACH_MODULE (each, libc_first_map()) {
        /* We serve in place of an allocator that comes after us, unless we stand aside. */
        bool is_displaced =
            is_past_us && foreign_allocator.name == NULL && module_defines(each, "malloc");

        is_past_us |= module_is_ours(each);
        for (size_t form = 0; form < FORM_COUNT && !module_is_ours(each); form++) {
            uintptr_t address = module_address(each, form_names[form]);

            is_cxx |= address != 0;
            passes_on |= address != 0 && !is_displaced && !is_runtime(each);
            if (hidden[form] == 0 && is_past_us && !is_displaced)
                hidden[form] = address;
        }
    }
    is_direct = !passes_on && malloc_is_ours();
    is_decided = true;
}

void libc_settle_stand_ins(void)
{
    operators_start();
    if (!is_cxx && modules_put_us_before_libc())
        stand_ins_withdraw_if_unused();
}

/* ---- Failure ---- */

struct search {
    const char *name;
    bool is_operator; /* Then neither ours nor another allocator's will do. */
    uintptr_t address;
};

static bool search_module(const struct host_module *module, void *argument)
{
    struct search *search = argument;

    if (!search->is_operator || !module_defines(&module->map, "malloc"))
        search->address = module_address(&module->map, search->name);
    return search->address != 0;
}

/* The runtime may have come with a plugin. */
static uintptr_t find_loaded(const char *name, bool is_operator)
{
    struct search search = {name, is_operator, 0};

    code_each_module(search_module, &search);
    return search.address;
}

static new_handler *current_new_handler(void)
{
    uintptr_t get = find_loaded("_ZSt15get_new_handlerv", false);

    return get == 0 ? NULL : ((new_handler * (*)(void)) get)();
}

/* The exception may be kept, as in a future, and a tenant that has failed must hold nothing. */
static void *allocate_at_home(void *(*allocate)(size_t), size_t size)
{
    struct thread_stock *stocks = this_task.stocks;
    struct obj_cgroup *home;

    home_ensure_joined();
    if (stocks == NULL || obj_cgroup_open(this_home.group, &home) != 0)
        return allocate(size);

    struct obj_cgroup *tenant = obj_cgroup_get(thread_stock_objcg(stocks));

    thread_stock_switch(stocks, home);

    void *exception = allocate(size);

    thread_stock_switch(stocks, tenant);
    obj_cgroup_put(tenant);
    obj_cgroup_put(home);
    return exception;
}

/* What a compiler makes of `throw std::bad_alloc()`. The object only points to its methods. */
static _Noreturn void throw_bad_alloc(void)
{
    uintptr_t allocate = find_loaded("__cxa_allocate_exception", false);
    uintptr_t raise = find_loaded("__cxa_throw", false);
    uintptr_t type = find_loaded("_ZTISt9bad_alloc", false);
    uintptr_t virtual_table = find_loaded("_ZTVSt9bad_alloc", false);

    if (allocate != 0 && raise != 0 && type != 0 && virtual_table != 0) {
        uintptr_t *exception = allocate_at_home((void *(*)(size_t))allocate, sizeof(*exception));

        *exception = virtual_table + 2 * sizeof(void *);
        ((void (*)(void *, uintptr_t, function *))raise)(exception, type, NULL);
    }
    report_and_abort("operator new: out of memory, and no C++ runtime to throw std::bad_alloc");
}

static void *try_new(size_t size, size_t alignment)
{
    if (alignment == 0)
        return malloc(max_u64(size, 1));

    /* Some allocators want a multiple of the alignment. */
    return aligned_alloc(alignment, max_u64(size, align_up(max_u64(size, 1), alignment)));
}

/* Runs the new-handler until the program's malloc succeeds. `alignment` is 0 for the usual. */
static void *new_or_throw(size_t size, size_t alignment)
{
    void *object;

    while ((object = try_new(size, alignment)) == NULL) {
        new_handler *handler = current_new_handler();

        if (handler == NULL)
            throw_bad_alloc();
        handler();
    }
    return object;
}

static void *new_or_null(size_t size, size_t alignment)
{
    void *object = try_new(size, alignment);

    if (object != NULL || current_new_handler() == NULL)
        return object;

    /* The handler may throw, and C cannot catch. The runtime's form calls ours in a try block. */
    enum form form =
        alignment == 0 ? FORM_ZnwmRKSt9nothrow_t : FORM_ZnwmSt11align_val_tRKSt9nothrow_t;
    uintptr_t catching = find_loaded(form_names[form], true);

    return catching == 0 ? NULL : ((new_fn *)catching)(size, alignment, 0);
}

/* ---- The operators ---- */

/* Another library can be set to start first, and then these may run before our constructor. */
NOINLINE static void *new_slow(size_t size, size_t alignment, enum form form, bool throws)
{
    static const char nothrow;

    if (!is_decided)
        operators_start();
    if (passes_on && hidden[form] != 0)
        return ((new_fn *)hidden[form])(size, alignment != 0 ? alignment : (size_t)&nothrow,
                                        (size_t)&nothrow);
    return throws ? new_or_throw(size, alignment) : new_or_null(size, alignment);
}

NOINLINE static void delete_slow(void *object, size_t second, size_t third, enum form form)
{
    if (!is_decided)
        operators_start();
    if (passes_on && hidden[form] != 0)
        ((delete_fn *)hidden[form])(object, second, third);
    else
        free(object);
}

/* No two share an address, because Valgrind tells by the address how a block was freed. */
#define DEFINE_NEW(name, version, is_aligned, throws)                                              \
    STAND_IN_AS(name, version)                                                                     \
    STAND_IN(void *, name, size_t size, size_t second)                                             \
    {                                                                                              \
        void *object;                                                                              \
                                                                                                   \
        if (!(is_aligned) && likely(is_direct) &&                                                  \
            object_try_alloc(&malloc_ends, this_stock, size, &object))                             \
            return object;                                                                         \
        return new_slow(size, (is_aligned) ? second : 0, FORM##name, throws);                      \
    }

#define DEFINE_DELETE(name, version)                                                               \
    STAND_IN_AS(name, version)                                                                     \
    STAND_IN(void, name, void *object, size_t second, size_t third)                                \
    {                                                                                              \
        if (likely(is_direct))                                                                     \
            object_free(object);                                                                   \
        else                                                                                       \
            delete_slow(object, second, third, FORM##name);                                        \
    }

EACH_NEW(DEFINE_NEW)
EACH_DELETE(DEFINE_DELETE)
