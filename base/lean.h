/*
 * lean.h: idioms of the fast paths, in the fewest instructions.
 *
 * GCC never folds an atomic access into another instruction, which costs malloc and free a
 * seventh of their length on x86-64. The portable forms say what each one means.
 */
#ifndef BASE_LEAN_H
#define BASE_LEAN_H

#include "base/compiler.h"

/* Hides where a pointer came from, so that it is not worked out again for each access. */
#define keep_in_register(pointer) __asm__("" : "+r"(pointer))

#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)

#define load_operand(type, object) (*(type const *)(const void *)(object))

#define keep_for_return(pointer) __asm__("" : "+a"(pointer))

FAST_PATH void count_up(_Atomic uint32_t *count)
{
    __asm__ volatile("incl %0" : "+m"(*count));
}

FAST_PATH bool count_down_to_zero(_Atomic uint32_t *count)
{
    bool is_zero;

    __asm__ volatile("decl %0" : "+m"(*count), "=@ccz"(is_zero) : : "memory");
    return is_zero;
}

#else

/* For a value that no other thread is writing, or that is used exactly once. */
#define load_operand(type, object) load_relaxed(object)

/* A hint to put the pointer where a function's result goes. */
#define keep_for_return(pointer) ((void)0)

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
