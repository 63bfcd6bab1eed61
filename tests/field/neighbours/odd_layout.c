/* Holds 1 MiB under a function that the linker can be told to put in a segment of its own. */
#include <stdlib.h>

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

int main(void)
{
    outer();
    return returns != 1;
}
