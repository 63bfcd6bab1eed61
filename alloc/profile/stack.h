/* stack.h: the calling thread's stack, as addresses in files. It needs RANK_PROFILE and a file. */
#ifndef ALLOC_PROFILE_STACK_H
#define ALLOC_PROFILE_STACK_H

#include "base/compiler.h"
#include "formats/profile_file.h"

struct stack {
    uint32_t count;
    uint64_t frames[PROFILE_FRAMES_MAX];
};

/* From the frame that `caller` returns to, outward. Drops the lock at times. False if out of room.
 */
bool stack_capture(struct stack *stack, const void *caller);

/* What is remembered of earlier stacks names the file's records, so it goes with the file. */
void stack_forget_all(void);

#endif
