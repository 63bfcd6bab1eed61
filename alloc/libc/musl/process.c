/*
 * process.c: musl, from 1.2.2 on.
 *
 * It needs few cures. Under its own locks it uses a private malloc, its fork takes the loader's
 * lock, and it unloads no library.
 */
#include "alloc/libc/seam.h"
#include "base/text.h"

#include <string.h>
#include <unistd.h>

/* A static program has neither. */
extern struct r_debug *_dl_debug_addr __attribute__((weak));
extern struct r_debug _r_debug __attribute__((weak)); /* Only glibc has it. */

/* glibc's shared library lacks it, and we must load there to say that we are the wrong one. */
#pragma weak atexit

/* musl does not say whether there is a second thread, so the host's safe default stays. */
void libc_start(void)
{
    if (&_dl_debug_addr == NULL && &_r_debug != NULL)
        report_and_exit("this library is for musl, and the program runs on glibc; "
                        "use the one in lib, or \"cgmalloc run\"");

    /* The first handler to be added runs last, just before the destructors. */
    if (atexit != NULL) /* A static program may have neither it nor its lock. */
        atexit(musl_note_exit);
}

char **libc_variables(void)
{
    return environ;
}

const char *error_text(int error)
{
    return strerror(error);
}

bool libc_refuses_alignment(size_t alignment)
{
    return alignment != 0;
}

const struct link_map *libc_first_map(void)
{
    return &_dl_debug_addr == NULL ? NULL : _dl_debug_addr->r_map;
}

/* The loader and the C library are one file. */
bool libc_is_at(const struct link_map *map)
{
    return map->l_addr == _dl_debug_addr->r_ldbase;
}

/* Sanitizers for musl are linked into the program, where they come before us. */
void libc_make_way_for_sanitizer(char **arguments, char **variables)
{
    (void)arguments;
    (void)variables;
}

/* This loader binds nothing to a stand-in. The C++ runtime's operators call our malloc. */
void libc_settle_stand_ins(void)
{
}
