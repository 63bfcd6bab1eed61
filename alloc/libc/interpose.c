/* interpose.c: hooks on loading and on thread creation. The core has none of these. */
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

static void *run_thread(void *prepared)
{
    struct thread_start start = ((struct thread *)prepared)->start;

    thread_adopt(prepared);
    return start.posix_routine != NULL ? start.posix_routine(start.argument)
                                       : (void *)(intptr_t)start.c11_routine(start.argument);
}

static int create_thread(pthread_t *id, const pthread_attr_t *attributes, struct thread_start start)
{
    ensure_started();

    create_fn *create = real_pthread_create();
    struct thread *thread = create == NULL ? NULL : thread_prepare();

    if (thread == NULL)
        return EAGAIN;
    thread->start = start;

    int error = create(id, attributes, run_thread, thread);

    if (error != 0)
        thread_return(thread);
    return error;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
EXPORTED int pthread_create(pthread_t *restrict thread, const pthread_attr_t *restrict attributes,
                            void *(*routine)(void *), void *restrict argument)
{
    return create_thread(thread, attributes, (struct thread_start){routine, NULL, argument});
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
EXPORTED int thrd_create(thrd_t *thread, thrd_start_t routine, void *argument)
{
    int error = create_thread(thread, NULL, (struct thread_start){NULL, routine, argument});

    return error == 0 ? thrd_success : error == ENOMEM ? thrd_nomem : thrd_error;
}
