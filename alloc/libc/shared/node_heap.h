/*
 * node_heap.h: makes node collect its garbage within a budget below its smallest default heap.
 *
 * A V8 option would override the user's options and every worker's limits, and void snapshots and
 * cached code. So we lower the main thread's default through V8's public API, until it needs more.
 */
#ifndef ALLOC_LIBC_SHARED_NODE_HEAP_H
#define ALLOC_LIBC_SHARED_NODE_HEAP_H

#include "alloc/libc/module.h"

/* Only for a constructor. */
void node_heap_fit(const struct link_map *libuv, uint64_t budget_bytes);

#endif
