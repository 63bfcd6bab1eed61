/*
 * lean.h: the fast paths' accesses to shared fields, in the fewest instructions.
 *
 * Compilers do not fold an atomic access into another instruction, which would make malloc and
 * free a seventh longer on x86-64. So every build for that CPU, sanitizers included, uses the
 * assembly here. The portable forms say what each function means.
 */
#ifndef BASE_LEAN_H
#define BASE_LEAN_H

#include "base/compiler.h"

/* Hides where a pointer or index came from, so that it is not worked out again for each access. */
#define keep_in_register(pointer) __asm__("" : "+r"(pointer))

/* Reads an atomic field that no other thread can be writing at the moment. */
#define load_stable(type, object) (*(type const *)(const void *)(object))

#if defined(__x86_64__)

/* ThreadSanitizer cannot see into assembly, so it is told of the one release. */
#if CGM_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#else
#define __tsan_release(address) ((void)0)
#endif

#define keep_for_return(pointer) __asm__("" : "+a"(pointer))

#define DEFINE_COMPARISON(name, condition)                                                         \
    FAST_PATH bool name(int64_t value, const _Atomic int64_t *bound)                               \
    {                                                                                              \
        bool holds;                                                                                \
        __asm__ volatile("cmpq %2, %1" : "=@cc" condition(holds) : "r"(value), "m"(*bound));       \
        return holds;                                                                              \
    }

DEFINE_COMPARISON(is_at_most, "le")
DEFINE_COMPARISON(is_at_least, "ge")
DEFINE_COMPARISON(is_equal, "e")
DEFINE_COMPARISON(is_below_unsigned, "b")

#define is_below(size, bound) is_below_unsigned((int64_t)(size), (const void *)(bound))

#define points_to(field, pointer) is_equal((intptr_t)(pointer), (const void *)(field))

FAST_PATH bool is_nonzero(const _Atomic uint8_t *byte)
{
    bool holds;

    __asm__ volatile("cmpb $0, %1" : "=@ccne"(holds) : "m"(*byte));
    return holds;
}

FAST_PATH void store_pointer(void *_Atomic *field, void *pointer)
{
    __asm__ volatile("movq %1, %0" : "=m"(*field) : "r"(pointer) : "memory");
}

FAST_PATH void count_up(_Atomic uint32_t *count)
{
    __asm__ volatile("incl %0" : "+m"(*count));
}

FAST_PATH bool count_down_to_zero(_Atomic uint32_t *count)
{
    bool is_zero;

    __tsan_release((void *)count);
    __asm__ volatile("decl %0" : "+m"(*count), "=@ccz"(is_zero) : : "memory");
    return is_zero;
}

#else

/* A hint to put the pointer where a function's result goes. */
#define keep_for_return(pointer) ((void)0)

#define is_at_most(value, bound) ((value) <= load_relaxed(bound))
#define is_at_least(value, bound) ((value) >= load_relaxed(bound))
#define store_pointer(field, pointer) store_release(field, pointer)
#define is_nonzero(byte) (load_relaxed(byte) != 0)
#define is_below(size, bound) ((size) < load_relaxed(bound))
#define points_to(field, pointer) (load_relaxed(field) == (pointer))

/* These two are for a count that one thread writes and others may read. */
FAST_PATH void count_up(_Atomic uint32_t *count)
{
    store_relaxed(count, load_relaxed(count) + 1);
}

FAST_PATH bool count_down_to_zero(_Atomic uint32_t *count)
{
    uint32_t value = load_relaxed(count) - 1;

    store_release(count, value);
    return value == 0;
}

#endif

#endif
