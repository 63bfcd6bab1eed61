/* code.h: which file and function an address of code belongs to. See base/host.h. */
#ifndef ALLOC_LIBC_CODE_H
#define ALLOC_LIBC_CODE_H

#include "base/host.h"

bool code_find_module(uintptr_t address, struct host_module *module);
const char *code_function_name(uintptr_t address);

#endif
