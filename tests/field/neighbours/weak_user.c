/* weak_user.c: uses one of jemalloc's functions if it is there, as BoringSSL does. */
#include <stdlib.h>

void sdallocx(void *block, size_t size, int flags) __attribute__((weak));

int main(void)
{
    if (sdallocx != NULL)
        sdallocx(malloc(100), 100, 0);
    return 0;
}
