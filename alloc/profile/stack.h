/*
 * stack.h: the calling thread's stack, as addresses in files.
 *
 * The libraries hold a private copy of libgcc's unwinder. No JIT registers frames with it, so it
 * never takes the lock under which the program's own copy calls malloc.
 */
#ifndef ALLOC_PROFILE_STACK_H
#define ALLOC_PROFILE_STACK_H

#include "base/compiler.h"
#include "formats/profile_file.h"

struct stack {
    uint32_t count;
    uint64_t frames[PROFILE_FRAMES_MAX];
};

/* From the frame that `caller` returns to, outward. Hold no lock. */
void stack_capture(struct stack *stack, const void *caller);

/* Turns addresses into frames. Needs RANK_PROFILE, and drops it at times. False if out of room. */
bool stack_encode(struct stack *stack);

#endif
