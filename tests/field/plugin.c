/* plugin.c: a library to load at run time. Its TLS is too large for glibc's static surplus. */
#include "tests/field/plugin.h"

#include <stdlib.h>
#include <string.h>

/* What C++ calls for a thread_local object with a destructor. */
int __cxa_thread_atexit_impl(void (*destroy)(void *), void *object, void *library);
extern void *__dso_handle;

static _Thread_local char uses[4096];

static int use_tls(void)
{
    return ++uses[sizeof(uses) - 1];
}

static void destroy_nothing(void *object)
{
    (void)object;
}

static int add_thread_destructor(void)
{
    return __cxa_thread_atexit_impl(destroy_nothing, NULL, &__dso_handle);
}

static void *allocate(size_t bytes)
{
    return malloc(bytes);
}

static void release(void *object)
{
    free(object);
}

static char *duplicate(const char *text)
{
    return strdup(text);
}

const struct plugin plugin = {use_tls, add_thread_destructor, allocate, release, duplicate};
