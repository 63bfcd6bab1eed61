/* aborts.h: makes a mistake in a child, and reads what the library said about it. */
#ifndef TESTS_ALLOC_SLAB_ABORTS_H
#define TESTS_ALLOC_SLAB_ABORTS_H

#include "tests/support/test.h"

#include <signal.h>

/* `owner` is the group's path that the message must end with, or NULL. */
static inline void assert_aborts(void (*mistake)(void *), size_t size_bytes, const char *fault,
                                 const char *owner)
{
    struct test_child child;

    test_run_child(&child, mistake, &size_bytes, TEST_CHILD_TIMEOUT_S);

    if (child.signal_number != SIGABRT || strncmp(child.errors, "cgmalloc: ", 10) != 0 ||
        strstr(child.errors, fault) == NULL ||
        (owner != NULL && strstr(child.errors, owner) == NULL))
        fail_msg("With %zu bytes, expected \"%s\" in group %s. Got signal %d and: %s", size_bytes,
                 fault, owner != NULL ? owner : "any", child.signal_number, child.errors);
}

/* Hides a deliberate mistake from the compiler and the linter. */
static inline char *disguised(void *pointer)
{
    __asm__("" : "+r"(pointer));
    return pointer;
}

static inline void *free_and_return(void *object)
{
    cgm_free(object);
    return NULL;
}

static inline void free_on_another_thread(void *object)
{
    test_thread_join(test_thread_start(free_and_return, object));
}

#endif
