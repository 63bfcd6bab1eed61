/*
 * footprint.h: sorts one process's anonymous memory into ours and unmanaged, by its smaps.
 *
 * Sizes are proportional: a page that n processes share adds 1/n of itself to each.
 * Nothing here allocates.
 */
#ifndef CLI_RUN_FOOTPRINT_H
#define CLI_RUN_FOOTPRINT_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The library keeps this much free memory in a process at most, plus an eighth of its heap. */
#define HEAP_FREE_BASE_BYTES ((uint64_t)48 << 20)
#define HEAP_FREE_DIVISOR 8

struct footprint {
    uint64_t heap_bytes; /* In mappings that look like the library's, of a process on our ledger. */
    uint64_t heap_resident_bytes; /* The same, with shared pages counted whole. */
    uint64_t unmanaged_bytes;     /* All the rest. */
    bool is_supervisor; /* Another `run` on our ledger, which reports its own descendants. */
};

/* Comes first. Also marks this process, so that an outer run sees it as a supervisor. */
void footprint_init(const char *ledger_path);

/* False if this kernel hides some of the library's marks: heap_bytes may then hold other heaps. */
bool footprint_is_exact(void);

/* All zeros if the process has gone or we may not look at it. */
struct footprint footprint_measure(pid_t pid);

/* Moves up to `bytes`, for which nobody pays, from the heap to unmanaged. */
void footprint_disown(struct footprint *footprint, uint64_t bytes);

#endif
