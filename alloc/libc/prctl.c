/* prctl.c: sees a program prepare to filter its own system calls. See sandbox.h. */
#include "accounting/stock/home.h"
#include "base/os.h"
#include "base/syscall.h"

#include <errno.h>
#include <stdarg.h>
#include <sys/prctl.h>

/* A filter can also come by the raw seccomp call, but PR_SET_NO_NEW_PRIVS comes before that. */
__attribute__((visibility("default"), weak)) int prctl(int option, ...)
{
    unsigned long words[4];
    va_list arguments;

    va_start(arguments, option);
    for (size_t i = 0; i < ARRAY_COUNT(words); i++)
        words[i] = va_arg(arguments, unsigned long);
    va_end(arguments);
    if ((option == PR_SET_SECCOMP || option == PR_SET_NO_NEW_PRIVS) && home_is_supervised())
        os_note_sandbox();

    long result = SYSCALL(prctl, option, words[0], words[1], words[2], words[3]);

    if (result >= 0)
        return (int)result;
    errno = (int)-result;
    return -1;
}
