/* winner.h: whose malloc the program calls. The first definition that the loader finds wins. */
#ifndef ALLOC_LIBC_WINNER_H
#define ALLOC_LIBC_WINNER_H

#include "alloc/libc/module.h"

/* A parameter that only our mallopt knows. It returns it. */
#define MALLOPT_ECHO 0x63676d

/* The first module that defines a name before we do, or NULL. `accepts` may be NULL. */
const struct link_map *modules_find_before_us(const char *name,
                                              bool (*accepts)(const struct link_map *));

/* False if anything comes between the program and us, even a wrapper, or we stand aside. */
bool malloc_is_ours(void);

/* For a module that defines malloc: false if it seems only to pass each call on. */
bool module_has_own_heap(const struct link_map *module);

bool program_has_our_archive(void);

/*
 * Says so if the environment sets a budget that another allocator escapes, and no supervisor is
 * there to enforce it. With `allocator` NULL, it finds out whether there is one.
 */
void report_unused_budget(const char *allocator);

#endif
