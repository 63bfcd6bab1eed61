/*
 * kernel.h: a kernel that misbehaves on request. It takes the place of base/syscall.c.
 *
 * The library starts at its first call, so a test program leaves it alone, and each child of
 * that program sets up the kernel and then gets a library of its own.
 */
#ifndef TESTS_FAULTS_KERNEL_H
#define TESTS_FAULTS_KERNEL_H

#include "base/syscall.h"
#include "tests/support/test.h"

#define SYSCALL_NUMBERS 512

enum purge_manner {
    PURGE_WORKS,
    PURGE_FAILS,  /* As on locked pages. */
    PURGE_IGNORED /* Reports success and keeps the data, as some emulators do. */
};

struct kernel_manner {
    /* Fails call `fail_at` to `fail_number`, counting from 1, and perhaps all later ones. */
    long fail_number;
    unsigned fail_at;
    bool keeps_failing;

    size_t page_bytes; /* If larger than the real one. Misaligned calls abort. */
    enum purge_manner purge;

    /* If not 0, anonymous mappings come from this range alone. */
    uintptr_t range_start;
    uintptr_t range_end;

    bool maps_high; /* Anonymous mappings lie above 48 bits, and fault if touched. */
};

struct kernel_record {
    _Atomic unsigned calls[SYSCALL_NUMBERS]; /* Those that are able to fail. */
    _Atomic unsigned fault_count;
    _Atomic unsigned move_count;    /* Mappings that mremap moved. */
    _Atomic int high_mapping_count; /* Given out above 48 bits, and not yet unmapped. */
};

/* Changed only while other threads are at rest. */
extern struct kernel_manner kernel_manner;

/* Shared with children, so that a test can read what happened in one. */
extern struct kernel_record *kernel_record;

/* Clears the record, and runs `run` in a child under that manner. */
void kernel_run(struct test_child *child, struct kernel_manner manner, void (*run)(void *),
                void *arg);

/* Ends all faults. The page size stays. */
void kernel_heal(void);

#endif
