/*
 * redirect.h: changes what the loader finds in a library's symbol table, or has bound for it.
 *
 * RTLD_DEEPBIND and dlsym on a handle look in a library directly, past our definitions. Their
 * blocks would then meet our free, and ours theirs. Wrapping dlopen and dlsym would not do, as they
 * depend on who calls them. Only for constructors. If the kernel refuses to let us write, the
 * library stays as it was.
 */
#ifndef ALLOC_LIBC_REDIRECT_H
#define ALLOC_LIBC_REDIRECT_H

#include "alloc/libc/module.h"

/* Changes what one module calls. */
void redirect_import(const struct import *import, uintptr_t target);

/*
 * Another library's hook on a function that we call is not ready yet, may allocate, or may lie
 * about the time. After this, our calls go straight to the C library.
 */
void redirect_own_imports(void);

/* Runs `edit` while the library's symbol table is writable. The next three need that. */
void redirect_symbols(const struct link_map *library, void (*edit)(const struct link_map *library));

void redirect_symbol(const struct link_map *library, const char *name, uintptr_t target);
void redirect_malloc_family(const struct link_map *library);
void redirect_wrapped(const struct link_map *libc);

/* The C library's functions whose symbols lead back to our wrappers, if we have one. */
enum wrapped {
    WRAPPED_PTHREAD_CREATE,
    WRAPPED_THRD_CREATE,
    WRAPPED_POPEN,
    WRAPPED_REGISTER_ATFORK,
    WRAPPED_COUNT
};

/* What modules_find_wrapped gave before that. */
function *wrapped_function(enum wrapped which);

#endif
