/* compiler.h: attributes, arithmetic and atomic shorthands that every layer uses. */
#ifndef BASE_COMPILER_H
#define BASE_COMPILER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define FAST_PATH static inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define SLOW_PATH __attribute__((cold, noinline))
#define EXPORTED __attribute__((visibility("default")))

/* On a declaration, lets other files reach a variable without the global offset table. */
#define INTERNAL extern __attribute__((visibility("hidden")))

/*
 * For a zeroed variable of a page or more that most processes hardly touch. The shared library
 * keeps these apart, so that the small variables share a few pages.
 */
#define SPARSE __attribute__((section(".bss.sparse")))

/* With glibc, any other TLS model may call malloc on first use. musl cannot dlopen this one. */
#ifdef CGM_DYNAMIC_TLS
#define THREAD_LOCAL _Thread_local
#else
#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))
#endif

#ifndef CGM_DEBUG
#define CGM_DEBUG 0
#endif

#define CACHE_LINE_BYTES 64
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#define ARRAY_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define load_relaxed(object) atomic_load_explicit(object, memory_order_relaxed)
#define load_acquire(object) atomic_load_explicit(object, memory_order_acquire)
#define store_relaxed(object, value) atomic_store_explicit(object, value, memory_order_relaxed)
#define store_release(object, value) atomic_store_explicit(object, value, memory_order_release)
#define add_relaxed(object, value) atomic_fetch_add_explicit(object, value, memory_order_relaxed)
#define sub_relaxed(object, value) atomic_fetch_sub_explicit(object, value, memory_order_relaxed)

/* Orders this thread's accesses in the compiled code, and emits no instruction. */
#define compiler_barrier() atomic_signal_fence(memory_order_seq_cst)

__extension__ typedef unsigned __int128 uint128;

static inline bool raise_to(_Atomic uint64_t *word, uint64_t value)
{
    uint64_t old = *word;

    while (old < value && !atomic_compare_exchange_weak(word, &old, value))
        continue;
    return old < value;
}

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t sub_or_zero(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static inline bool is_power_of_two(size_t value)
{
    return value != 0 && (value & (value - 1)) == 0;
}

static inline size_t align_down(size_t value, size_t alignment)
{
    return value & ~(alignment - 1);
}

static inline size_t align_up(size_t value, size_t alignment)
{
    return align_down(value + alignment - 1, alignment);
}

static inline unsigned log2_floor(size_t value)
{
    return 63U - (unsigned)__builtin_clzll(value);
}

/* Steps sort counts from 1 into bins: one for each count up to 8, then four per doubling. */
FAST_PATH unsigned step_shift(size_t count)
{
    return log2_floor((count - 1) | 7) - 2;
}

FAST_PATH unsigned step_of(size_t count)
{
    return 4 * step_shift(count) + (unsigned)((count - 1) >> step_shift(count));
}

FAST_PATH size_t round_up_to_step(size_t count)
{
    return align_up(count, (size_t)1 << step_shift(count));
}

#endif
