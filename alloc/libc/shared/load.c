/* load.c: the first code that runs in the process, before any other library's constructor. */
#include "alloc/libc/environment.h"
#include "alloc/libc/redirect.h"
#include "alloc/libc/shared/allocators.h"
#include "alloc/libc/shared/hints.h"
#include "alloc/libc/shared/python.h"
#include "alloc/libc/winner.h"

static bool is_another_copy(const struct link_map *module)
{
    return module != libc_first_map() && module_defines(module, "cgm_enter");
}

__attribute__((constructor(101))) static void on_load(int count, char **arguments, char **variables)
{
    (void)count;
    redirect_own_imports();
    libc_make_way_for_sanitizer(arguments, variables);

    /* musl tells libraries apart by their files, so it loads a program's own beside a preload. */
    environment_is_taken = modules_find_before_us("malloc", is_another_copy) != NULL;
    if (environment_is_taken || !modules_put_us_before_libc()) {
        libc_settle_stand_ins();
        return;
    }

    bool has_hint = hints_start();

    /* The program's own copy is the process on the ledger, and serves those who look past it. */
    environment_is_taken = program_has_our_archive();
    if (environment_is_taken)
        redirect_symbols(module_of_ours(), redirect_malloc_family);
    allocators_start();
    libc_settle_stand_ins();
    if (has_hint && malloc_is_ours())
        python_use_malloc();
}
