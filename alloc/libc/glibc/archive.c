/* archive.c: a weak reference takes nothing from a library, so a static link needs these. */
#include <mqueue.h>
#include <stdio.h>

extern void *__libc_stack_end;
FILE *_IO_popen(const char *command, const char *mode);

/* Its code starts a thread, and so brings __pthread_create. */
static __typeof__(mq_notify) *const thread_user __attribute__((used)) = mq_notify;
static __typeof__(_IO_popen) *const own_popen __attribute__((used)) = _IO_popen;
static void **const from_the_loader __attribute__((used)) = &__libc_stack_end;
