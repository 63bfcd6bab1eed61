/* poison.h: a pattern that shows writes to free memory, and the report of a program's mistake. */
#ifndef ALLOC_SLAB_POISON_H
#define ALLOC_SLAB_POISON_H

#include "base/owner.h"
#include "base/text.h"

/* Set at start-up by the layer that knows what an owner is. */
INTERNAL void (*describe_owner)(owner_id owner, struct text *text);

SLOW_PATH _Noreturn void report_misuse(const char *fault, const void *pointer, owner_id owner);

void poison_fill(void *start, size_t bytes);
bool poison_is_intact(const void *start, size_t bytes);
void poison_check(const void *start, size_t bytes, owner_id owner); /* Aborts if it is not. */

#endif
