/* Allocates below a function that cannot be read, and that ends in a call. */
#include <stdlib.h>
#include <sys/mman.h>

static void *volatile kept;

__attribute__((noinline, noreturn)) void inner(void)
{
    kept = malloc(1 << 20);
    exit(0);
}

__attribute__((noinline, section(".far"))) void outer(void)
{
    inner();
}

int main(void)
{
    if (mprotect((void *)outer, 1, PROT_EXEC) == 0)
        outer();
    return 1;
}
