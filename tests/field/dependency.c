/* dependency.c: a library that allocates in its constructor, fork handlers and destructor. */
#include <pthread.h>
#include <stdlib.h>

void *dependency_object;
int dependency_call_count;

/* The large one cannot be served without a lock. */
static void allocate(void)
{
    void *small = malloc(100);
    void *large = malloc(2 << 20);

    if (small == NULL || large == NULL)
        abort();
    free(small);
    free(large);
    dependency_call_count++;
}

/* Handlers registered before the allocator's would run while it holds its locks. */
__attribute__((constructor)) static void on_load(void)
{
    if (pthread_atfork(allocate, allocate, allocate) != 0)
        abort();
    dependency_object = malloc(100);
}

__attribute__((destructor)) static void on_unload(void)
{
    free(dependency_object);
    allocate();
}
