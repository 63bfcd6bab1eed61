/* interpose.c: hooks on loading and on thread creation. The core has none of these. */
#include "alloc/libc/redirect.h"
#include "alloc/libc/startup.h"
#include "alloc/libc/winner.h"
#include "alloc/object/object.h"

#include <errno.h>
#include <pthread.h>
#include <threads.h>
#include <unistd.h>

typedef int create_fn(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

/* A static program has no symbol table in which to find the real one, but has this name too. */
extern create_fn __pthread_create __attribute__((weak));

static void redirect_libc(const struct link_map *libc)
{
    /* An allocator for which we stand aside may itself call libc's. */
    if (foreign_allocator.name == NULL)
        redirect_malloc_family(libc);
    redirect_wrapped(libc);
}

/* Even a program that never allocates must not run with a bad setting. */
__attribute__((constructor(102))) static void on_load(void)
{
    /* We start before libc sets `environ`. Who loads us later wants only the cgm_ calls. */
    bool is_dlopened = environ != NULL && !modules_put_us_before_libc();

    /* Even if nothing imports dlopen: the modules that libc loads by itself may. */
    if (modules_put_us_before_libc())
        redirect_symbols(module_of_libc(), redirect_libc);
    ensure_started();
    if (!malloc_is_ours() && !is_dlopened)
        report_unused_budget(NULL);
}

static void *run_thread(void *prepared)
{
    struct thread_start start = ((struct thread *)prepared)->start;

    thread_adopt(prepared);
    return start.posix_routine != NULL ? start.posix_routine(start.argument)
                                       : (void *)(intptr_t)start.c11_routine(start.argument);
}

static int run_c11_thread(void *prepared)
{
    return (int)(intptr_t)run_thread(prepared);
}

static struct thread *prepare_thread(struct thread_start start)
{
    struct thread *thread = thread_prepare();

    if (thread != NULL)
        thread->start = start;
    return thread;
}

static int create_thread(pthread_t *id, const pthread_attr_t *attributes, struct thread_start start)
{
    create_fn *create = __pthread_create != NULL
                            ? __pthread_create
                            : (create_fn *)wrapped_function(WRAPPED_PTHREAD_CREATE);

    /* There is no group to pass on, and a sanitizer must see its thread before we work in it. */
    if (create != NULL && start.posix_routine != NULL && this_thread == &no_thread &&
        !malloc_is_ours())
        return create(id, attributes, start.posix_routine, start.argument);

    struct thread *thread = create == NULL ? NULL : prepare_thread(start);
    int error = thread == NULL ? EAGAIN : create(id, attributes, run_thread, thread);

    if (error != 0 && thread != NULL)
        thread_return(thread);
    return error;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
EXPORTED int pthread_create(pthread_t *restrict thread, const pthread_attr_t *restrict attributes,
                            void *(*routine)(void *), void *restrict argument)
{
    ensure_started();
    return create_thread(thread, attributes, (struct thread_start){routine, NULL, argument});
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
EXPORTED int thrd_create(thrd_t *id, thrd_start_t routine, void *argument)
{
    __typeof__(thrd_create) *create =
        (__typeof__(thrd_create) *)wrapped_function(WRAPPED_THRD_CREATE);
    const struct thread_start start = {NULL, routine, argument};

    ensure_started();
    if (create == NULL) {
        int error = create_thread(id, NULL, start);

        return error == 0 ? thrd_success : error == ENOMEM ? thrd_nomem : thrd_error;
    }

    struct thread *thread = prepare_thread(start);
    int result = thread == NULL ? thrd_error : create(id, run_c11_thread, thread);

    if (result != thrd_success && thread != NULL)
        thread_return(thread);
    return result;
}
