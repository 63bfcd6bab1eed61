/* wrapper.c: functions that pass each call on. NEXT(name) says how they find the next. */
#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

void *__libc_malloc(size_t size);
void __libc_free(void *block);

#define BY_ALIAS(name) __libc_##name
#define BY_DLSYM(name) ((__typeof__(name) *)(uintptr_t)dlsym(RTLD_NEXT, #name))

#ifndef NEXT
#define NEXT BY_ALIAS
#endif

void *malloc(size_t size)
{
    return NEXT(malloc)(size);
}

void free(void *block)
{
    NEXT(free)(block);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*routine)(void *),
                   void *argument)
{
    return BY_DLSYM(pthread_create)(thread, attributes, routine, argument);
}
