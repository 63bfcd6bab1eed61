/* environment.h: the CGMALLOC_ variables. */
#ifndef ALLOC_LIBC_ENVIRONMENT_H
#define ALLOC_LIBC_ENVIRONMENT_H

#include "base/compiler.h"

/* Set before start-up if the program has a copy of the library, which the settings are for. */
INTERNAL bool environment_is_taken;

/* NULL if it is unset, empty or taken, and in setuid programs. */
const char *environment_text(const char *name);

/* A bad value ends the process. */
uint64_t environment_size(const char *name, uint64_t default_bytes);
bool environment_switch(const char *name, bool default_value);

#endif
