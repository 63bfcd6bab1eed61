/* code.h: all the modules that are loaded, for any thread at any time. */
#ifndef ALLOC_LIBC_CODE_H
#define ALLOC_LIBC_CODE_H

#include "alloc/libc/module.h"
#include "alloc/profile/unwind.h"

/* Fills in what follows from its name, base, range and program headers. */
void code_complete_module(struct host_module *module, struct segments segments);

/* Goes on until `visit` returns true. Hold none of our locks, and do not allocate in it. */
typedef bool module_fn(const struct host_module *module, void *argument);
void code_each_module(module_fn *visit, void *argument);

/* code_find_module, by a walk over all of them. */
bool code_walk_to_module(uintptr_t address, struct host_module *module);

#endif
