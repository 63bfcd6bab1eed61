/* fork.h: keeps the allocator usable in both processes after a fork. */
#ifndef ALLOC_LIBC_FORK_H
#define ALLOC_LIBC_FORK_H

/* May allocate. Call it early: only handlers that are added later run outside our locks. */
void fork_register_handlers(void);

/*
 * After our handler has taken our locks, glibc's fork takes five of its own. If a thread that
 * holds one of them allocates, both wait for ever.
 *
 *   The list of streams         Our handler takes it first.
 *   The list of fork handlers   pthread_atfork allocates under it from the 49th handler on.
 *   popen's list, since 2.41    popen allocates under it.
 *   The name service's, abort's Nothing allocates under these.
 *
 * We cannot reach the second and third, so their users are wrapped in this pair. It may nest.
 */
int fork_hold_off(void);
void fork_allow(int cancel_state);

#endif
