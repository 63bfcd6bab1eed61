/*
 * misuse.h: the program's mistakes, reported and aborted.
 *
 * Every build catches foreign pointers and the same object freed twice in a row. The debug
 * build also fills free objects with a pattern, and checks it.
 */
#ifndef ALLOC_SLAB_MISUSE_H
#define ALLOC_SLAB_MISUSE_H

#include "alloc/slab/poison.h"
#include "alloc/slab/slab.h"

SLOW_PATH _Noreturn void misuse_foreign_pointer(const char *function, const void *pointer);
SLOW_PATH _Noreturn void misuse_double_free(const void *object);

/* For the debug build. */
void misuse_check_live(const struct slab *slab, const void *object);
void misuse_check_free(const struct slab *slab, void *object); /* And poisons it. */
void misuse_check_reuse(const struct slab *slab, const void *object);
void misuse_mark_live(void *object); /* Once it is off the list, in case of a fork. */

#endif
