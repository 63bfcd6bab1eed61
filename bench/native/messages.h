/* messages.h: one thread allocates objects, and another reads and frees them. */
#ifndef BENCH_MESSAGES_H
#define BENCH_MESSAGES_H

#include <stddef.h>
#include <stdint.h>

/*
 * Sends at least `count` objects to a new thread, with sizes as random_size gives
 * them, or one size if the bounds are equal. Returns the bytes received.
 *
 * The threads are bound to two CPUs, and the caller stays bound. On one CPU they
 * would share caches and a page stock, and the scheduler would decide the result.
 */
uint64_t pass_messages(size_t count, size_t least_bytes, size_t most_bytes);

#endif
