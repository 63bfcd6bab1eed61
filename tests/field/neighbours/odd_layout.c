/* Holds 1 MiB under a function that the linker can be told to put in a segment of its own. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *volatile kept;
static volatile int returns;

__attribute__((noinline)) void inner(void)
{
    kept = malloc(1 << 20);
}

__attribute__((noinline, section(".far"))) void outer(void)
{
    inner();
    returns++;
}

int main(int count, char **words)
{
    /* As a daemon does. */
    memset(words[count - 1], 'x', strlen(words[count - 1]));
    if (chdir("/") != 0)
        return 1;
    outer();
    return returns != 1;
}
