/*
 * module.h: the symbol tables of the program and its libraries, as the loader sees them.
 *
 * dlsym allocates, can be hooked, and cannot say who else defines a name. So we read the tables
 * ourselves. Looking a name up calls no function of another library.
 */
#ifndef ALLOC_LIBC_MODULE_H
#define ALLOC_LIBC_MODULE_H

#include "alloc/libc/seam.h"

/* Some function. Cast it to the right type to call it. */
typedef void function(void);

/*
 * In the order of loading, which for the modules that the program starts with is the order of
 * searching. Later modules can be unloaded, so only a constructor may walk past the C library.
 */
#define FOR_EACH_MODULE(module, first)                                                             \
    for (const struct link_map *(module) = (first); (module) != NULL; (module) = (module)->l_next)

/* Either may be NULL in a static program. A NULL module has no symbols. */
const struct link_map *module_of_ours(void);
const struct link_map *module_of_libc(void);
bool module_is_ours(const struct link_map *module);

/* True if our definitions are found before the C library's. Not so after dlopen. */
bool modules_put_us_before_libc(void);

/* Without its folder. Empty for the executable. */
const char *module_file_name(const struct link_map *module);
bool module_is_named(const struct link_map *module, const char *file_name);

/* Its program headers. There are none if we cannot tell where they lie. */
struct segments {
    const Elf64_Phdr *first, *end;
};

struct segments module_segments(const struct link_map *module);

/* ---- What it defines ---- */

struct symbols {
    Elf64_Sym *first, *end;
    const char *names, *names_end;
};

struct symbols module_symbols(const struct link_map *module);

/* Each definition of `name`, one for each version. Start with `previous` NULL. */
Elf64_Sym *module_find(const struct link_map *module, const char *name, const Elf64_Sym *previous);
bool module_is_default(const struct link_map *module, const Elf64_Sym *symbol); /* Its version. */

static inline bool module_defines(const struct link_map *module, const char *name)
{
    return module_find(module, name, NULL) != NULL;
}

/* The default version if there is one, as chosen for this processor. 0 if there is none. */
uintptr_t module_address(const struct link_map *module, const char *name);

/* The first definition in this module or a later one, or NULL. */
function *modules_find_from(const struct link_map *first, const char *name);

/* The definition that our wrapper of a libc function hides. NULL in a static program. */
function *modules_find_wrapped(const char *name);
function *modules_recall_wrapped(const char *name, function *_Atomic *found); /* Searches once. */

/* ---- What it takes from others ---- */

struct import {
    const struct link_map *module;
    const Elf64_Sym *symbol;
    const char *name;
    uintptr_t *slot; /* Under lazy binding, it may still point into the module. */
};

/* Calls `visit` until that returns true, and says whether it did. A name may come often. */
typedef bool import_fn(const struct import *import, const void *argument);
bool module_any_import(const struct link_map *module, import_fn *visit, const void *argument);

bool module_imports(const struct link_map *module, const char *name);

#endif
