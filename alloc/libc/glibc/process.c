/*
 * process.c: glibc from 2.28 on, with one binary.
 *
 * What an older release lacks is a weak reference. So is what musl lacks, here and in the rest of
 * this folder, or its loader would give up before we could say what is wrong. See also archive.c.
 */
#include "alloc/libc/seam.h"
#include "base/os.h"
#include "base/text.h"

#include <locale.h>
#include <string.h>
#include <unistd.h>

#pragma weak _r_debug
extern void *__libc_stack_end __attribute__((weak));
extern char __libc_single_threaded __attribute__((weak));                               /* 2.32 */
const char *describe_error(int error) __asm__("strerrordesc_np") __attribute__((weak)); /* 2.32 */
extern void *_dl_debug_addr __attribute__((weak)); /* Only musl has it. */

void libc_start(void)
{
    if (&_dl_debug_addr != NULL)
        report_and_exit("this library is for glibc, and the program runs on musl; "
                        "use the one in lib/musl, or \"cgmalloc run\"");
    if (&__libc_single_threaded != NULL)
        store_relaxed(&host_single_threaded_flag, &__libc_single_threaded);
}

/* We can start before glibc has set `environ`. The kernel left it after argv. */
char **libc_variables(void)
{
    if (environ != NULL || &__libc_stack_end == NULL)
        return environ;

    char **stack = __libc_stack_end;

    return stack + 1 + (uintptr_t)stack[0] + 1;
}

/* The C locale is a constant, and has no translations to load. */
const char *error_text(int error)
{
    if (describe_error == NULL)
        return strerror_l(error, newlocale(LC_ALL_MASK, "C", NULL));
    return describe_error(error) != NULL ? describe_error(error) : "Unknown error";
}

bool glibc_is_at_least(const char *version)
{
    char own[32] = "";

    confstr(_CS_GNU_LIBC_VERSION, own, sizeof(own));
    return strverscmp(own + strlen("glibc "), version) >= 0;
}

bool libc_refuses_alignment(size_t alignment)
{
    (void)alignment;
    return glibc_is_at_least("2.38");
}

const struct link_map *libc_first_map(void)
{
    return &_r_debug == NULL ? NULL : _r_debug.r_map;
}
