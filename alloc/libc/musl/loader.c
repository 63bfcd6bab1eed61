/* loader.c: musl's list of modules is safe to walk at any time. */
#include "alloc/libc/code.h"

bool walk_begin(void)
{
    return false;
}

void walk_end(bool is_locked)
{
    (void)is_locked;
}

bool code_find_module(uintptr_t address, struct host_module *module)
{
    return code_walk_to_module(address, module);
}
