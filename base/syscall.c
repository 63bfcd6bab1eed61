#include "base/syscall.h"

#include <errno.h>
#include <sys/auxv.h>
#include <unistd.h>

long os_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    int saved_errno = errno;
    long result = syscall(number, a, b, c, d, e, f);

    if (result == -1)
        result = -errno;
    errno = saved_errno;
    return result;
}

size_t os_page_bytes(void)
{
    return getauxval(AT_PAGESZ);
}
