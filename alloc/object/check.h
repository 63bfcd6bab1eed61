/* check.h: the allocator's invariants, for the debug build and stress tests. */
#ifndef ALLOC_OBJECT_CHECK_H
#define ALLOC_OBJECT_CHECK_H

/* Returns NULL, or what is wrong. Other threads must be at rest. */
const char *alloc_check(void);

/*
 * Checks the allocator, accounting and the ledger, and aborts on a fault. Does nothing unless
 * the process is known to have one thread. The debug build calls it at exit and from malloc_trim.
 */
void check_all_if_alone(void);

#endif
