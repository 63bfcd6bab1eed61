/* new.h: C++'s operator new and operator delete, without a C++ runtime of our own. */
#ifndef ALLOC_LIBC_SHARED_NEW_H
#define ALLOC_LIBC_SHARED_NEW_H

#include "base/compiler.h"

/* Decides who serves the operators. Before the program has threads. */
void operators_start(void);
bool operators_are_needed(void); /* By a module that was loaded by then. */

/* Runs the new-handler until the program's malloc succeeds. `alignment` is 0 for the usual. */
void *new_or_throw(size_t size, size_t alignment);
void *new_or_null(size_t size, size_t alignment);

/* After a failure: runs the new-handler, or throws std::bad_alloc if there is none. */
void new_handle_failure(void);

#endif
