/* fork.h: keeps the allocator usable in both processes after a fork. */
#ifndef ALLOC_LIBC_FORK_H
#define ALLOC_LIBC_FORK_H

/* May allocate. Call it early: only handlers that are added later run outside our locks. */
void fork_register_handlers(void);

/* Around a call that holds a lock which fork takes after ours. They may nest. */
void fork_hold_off(void);
void fork_allow(void);

#endif
