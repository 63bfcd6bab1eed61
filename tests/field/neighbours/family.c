/* family.c: mixes the common functions with those that other allocators leave out. */
#include "tests/field/neighbours/neighbour.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>

static void *mix(void *unused)
{
    void (*sized)(void *, size_t) = (void (*)(void *, size_t))(uintptr_t)dlsym(NULL, "free_sized");
    char *text = reallocarray(strdup("text"), 100, 10);

    CHECK(strcmp(text, "text") == 0);
    if (sized != NULL)
        sized(text, 1000);
    else
        free(text);
    free(aligned_alloc(64, 128));
    return unused;
}

int main(int count, char **arguments)
{
    pthread_t threads[4];

    for (size_t round = 0; round < 3; round++) {
        for (size_t i = 0; i < 4; i++)
            CHECK(pthread_create(&threads[i], NULL, mix, NULL) == 0);
        for (size_t i = 0; i < 4; i++)
            CHECK(pthread_join(threads[i], NULL) == 0);
    }

    char *block = malloc(PAST_BUDGET_BYTES);

    print_whether_limited(block);
    if (count > 1 && strcmp(arguments[1], "overflow") == 0)
        block[PAST_BUDGET_BYTES] = 1;
    free(block);
}
