/*
 * choose.c: binds the crate's cgm_ functions to the shared library, if the process has that.
 *
 * Two copies would be two processes on a ledger, each taking the other's heap for unmanaged memory.
 * The loader makes the choice once, before any code runs, and the build gives each chosen_NAME the
 * name of the function that it stands for.
 */
#include "alloc/libc/module.h"

#include <cgmalloc.h>

static function *choose(const char *name, function *own)
{
    /* One that comes after the C library was loaded later, and is not the process's. */
    for (const struct link_map *each = libc_first_map(); each != NULL && !libc_is_at(each);
         each = each->l_next) {
        if (!module_is_ours(each) && module_defines(each, "malloc") && module_defines(each, name))
            return (function *)module_address(each, name);
    }
    return own;
}

#define CHOOSE(name)                                                                               \
    __attribute__((used)) static function *choose_##name(void)                                     \
    {                                                                                              \
        return choose(#name, (function *)(name));                                                  \
    }                                                                                              \
    __attribute__((visibility("default"), ifunc("choose_" #name))) function chosen_##name;

#include "public_functions.h"
