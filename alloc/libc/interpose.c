/* interpose.c: hooks on loading, exit and thread creation. The core has none of these. */
#include "alloc/libc/startup.h"
#include "alloc/object/thread.h"

#include <dlfcn.h>
#include <errno.h>
#include <mqueue.h>
#include <pthread.h>
#include <threads.h>

#define EXPORTED __attribute__((visibility("default")))

typedef int create_fn(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

/*
 * A static program has no dlsym to find the real pthread_create, but static glibc has it under
 * this name too. A weak reference pulls nothing from an archive; mq_notify, which uses it, does.
 */
extern create_fn __pthread_create __attribute__((weak));
static __typeof__(mq_notify) *const pull_in_pthread_create __attribute__((used)) = mq_notify;

/* Even a program that never allocates must not run with a bad setting. */
__attribute__((constructor(101))) static void on_load(void)
{
    ensure_started();
}

__attribute__((destructor(101))) static void on_exit_report(void)
{
    report_at_exit();
}

static create_fn *real_pthread_create(void)
{
    static create_fn *_Atomic found;
    create_fn *create = __pthread_create != NULL ? __pthread_create : load_relaxed(&found);

    if (create == NULL) {
        create = (create_fn *)(uintptr_t)dlsym(RTLD_NEXT, "pthread_create");
        store_relaxed(&found, create);
    }
    return create;
}

static void *run_posix_thread(void *prepared)
{
    struct heap *heap = prepared;

    thread_adopt_heap(heap);
    return heap->start_routine.posix(heap->start_argument);
}

static void *run_c11_thread(void *prepared)
{
    struct heap *heap = prepared;

    thread_adopt_heap(heap);
    return (void *)(intptr_t)heap->start_routine.c11(heap->start_argument);
}

/* The heap carries the group and the start routine, so nothing is allocated for them. */
static int create_with_heap(pthread_t *thread, const pthread_attr_t *attributes,
                            void *(*run)(void *), union start_routine routine, void *argument)
{
    create_fn *create = real_pthread_create();
    struct heap *heap = create == NULL ? NULL : thread_prepare_heap();

    if (heap == NULL)
        return EAGAIN;
    heap->start_routine = routine;
    heap->start_argument = argument;

    int error = create(thread, attributes, run, heap);

    if (error != 0)
        thread_return_heap(heap);
    return error;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
EXPORTED int pthread_create(pthread_t *restrict thread, const pthread_attr_t *restrict attributes,
                            void *(*routine)(void *), void *restrict argument)
{
    return create_with_heap(thread, attributes, run_posix_thread,
                            (union start_routine){.posix = routine}, argument);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
EXPORTED int thrd_create(thrd_t *thread, thrd_start_t routine, void *argument)
{
    int error = create_with_heap(thread, NULL, run_c11_thread,
                                 (union start_routine){.c11 = routine}, argument);

    return error == 0 ? thrd_success : error == ENOMEM ? thrd_nomem : thrd_error;
}
