/*
 * fork_locks.c: forks while another thread is allocating under one of glibc's own locks.
 *
 * Our realloc and malloc stall that thread until fork has had time to run its handlers.
 */
#include "tests/field/neighbours/neighbour.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define STEP_US (50 * 1000)

void _IO_list_lock(void);
void _IO_list_unlock(void);
void *__libc_malloc(size_t size);
void *__libc_realloc(void *block, size_t size);

static _Thread_local volatile bool stalls_malloc;
static _Thread_local volatile bool stalls_realloc;
static sem_t is_inside;

static void stall(void)
{
    stalls_malloc = stalls_realloc = false;
    sem_post(&is_inside);
    usleep(2 * STEP_US);
    free(__libc_malloc(8 << 20)); /* This needs one of the allocator's locks. */
}

void *malloc(size_t size)
{
    if (stalls_malloc)
        stall();
    return __libc_malloc(size);
}

void *realloc(void *block, size_t size)
{
    if (stalls_realloc && block != NULL)
        stall();
    return __libc_realloc(block, size);
}

/* The list of descriptors to close in the new process grows with the ninth stream. */
static void *open_pipes(void *unused)
{
    for (stalls_realloc = true; stalls_realloc;)
        CHECK(popen("exit 0", "r") != NULL); /* NOLINT(cert-env33-c) */
    return unused;
}

static void *add_handlers(void *unused)
{
    usleep(STEP_US);
    for (stalls_malloc = true; stalls_malloc;)
        CHECK(pthread_atfork(NULL, NULL, NULL) == 0);
    return unused;
}

/* fork lets go of the list of handlers only while one runs, so this keeps ours waiting. */
static void *add_handlers_during_fork(void *unused)
{
    pthread_t thread;

    _IO_list_lock();
    CHECK(pthread_create(&thread, NULL, add_handlers, NULL) == 0);
    sem_post(&is_inside);
    usleep(2 * STEP_US);
    _IO_list_unlock();
    CHECK(pthread_join(thread, NULL) == 0);
    return unused;
}

int main(int count, char **arguments)
{
    pthread_t thread;
    int status;

    CHECK(count == 2);
    alarm(20);
    sem_init(&is_inside, 0, 0);
    pthread_create(&thread, NULL,
                   strcmp(arguments[1], "popen") == 0 ? open_pipes : add_handlers_during_fork,
                   NULL);
    sem_wait(&is_inside);

    pid_t child = fork();

    if (child == 0) /* NOLINTNEXTLINE(cert-env33-c) */
        _exit(pthread_atfork(NULL, NULL, NULL) != 0 || pclose(popen("exit 0", "r")) != 0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK(pthread_join(thread, NULL) == 0);
}
