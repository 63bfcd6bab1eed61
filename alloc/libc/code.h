/* code.h: which file and function an address of code belongs to. See base/host.h. */
#ifndef ALLOC_LIBC_CODE_H
#define ALLOC_LIBC_CODE_H

#include "base/host.h"

void code_note_program(void); /* At start-up. */
bool code_find_module(uintptr_t address, struct host_module *module);
bool code_add_function_name(struct text *text, const void *build_id, size_t build_id_bytes,
                            uintptr_t address);

#endif
