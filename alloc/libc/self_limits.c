/*
 * self_limits.c: sees a program confine itself, in ways that would harm it only because of us.
 * Under a supervisor it can do without the ledger's file. See also startup.c.
 *
 * Each call goes on to the next definition, which may be another preload's. A static program has
 * none, so there we call the kernel.
 */
#include "accounting/shared/join.h"
#include "accounting/stock/home.h"
#include "alloc/libc/module.h"
#include "base/container.h"
#include "base/os.h"
#include "base/syscall.h"

#include <errno.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/resource.h>

/* Weak, so that a program that links the archive may have its own. */
#define WRAPPER EXPORTED __attribute__((weak))

#define NEXT(name) ((__typeof__(name) *)modules_find_wrapped(#name))

static int as_libc_result(long result)
{
    if (result >= 0)
        return (int)result;
    errno = (int)-result;
    return -1;
}

/* A filter can also come by the raw seccomp call, but PR_SET_NO_NEW_PRIVS comes before that. */
WRAPPER int prctl(int option, ...)
{
    __typeof__(prctl) *next = NEXT(prctl);
    unsigned long words[4];
    va_list arguments;

    va_start(arguments, option);
    for (size_t i = 0; i < ARRAY_COUNT(words); i++)
        words[i] = va_arg(arguments, unsigned long);
    va_end(arguments);
    if (option == PR_SET_SECCOMP || option == PR_SET_NO_NEW_PRIVS) {
        container_forbid();
        os_expect_filter();
        if (this_home.is_supervised)
            os_note_sandbox();
    }
    if (next != NULL)
        return next(option, words[0], words[1], words[2], words[3]);
    return as_libc_result(SYSCALL(prctl, option, words[0], words[1], words[2], words[3]));
}

/* struct rlimit and struct rlimit64 are the same on a 64-bit system. */
static int ask_kernel(pid_t pid, libc_resource resource, const void *wanted, void *before)
{
    return as_libc_result(SYSCALL(prlimit64, pid, resource, wanted, before));
}

static int noting_change(libc_resource resource, const void *wanted, int result)
{
    if (result == 0 && resource == RLIMIT_AS && wanted != NULL)
        join_leave_if_crowded();
    return result;
}

#define WRAP_LIMITS(setrlimit, prlimit, rlimit)                                                    \
    WRAPPER int setrlimit(libc_resource resource, const struct rlimit *wanted)                     \
    {                                                                                              \
        __typeof__(setrlimit) *next = NEXT(setrlimit);                                             \
                                                                                                   \
        return noting_change(resource, wanted,                                                     \
                             next != NULL ? next(resource, wanted)                                 \
                                          : ask_kernel(0, resource, wanted, NULL));                \
    }                                                                                              \
                                                                                                   \
    WRAPPER int prlimit(pid_t pid, libc_resource resource, const struct rlimit *wanted,            \
                        struct rlimit *before)                                                     \
    {                                                                                              \
        __typeof__(prlimit) *next = NEXT(prlimit);                                                 \
                                                                                                   \
        return noting_change(resource, wanted,                                                     \
                             next != NULL ? next(pid, resource, wanted, before)                    \
                                          : ask_kernel(pid, resource, wanted, before));            \
    }

WRAP_LIMITS(setrlimit, prlimit, rlimit)
#if LIBC_IS_GLIBC
WRAP_LIMITS(setrlimit64, prlimit64, rlimit64)
#endif
