/*
 * seam.h: all that differs between C libraries.
 *
 * The folders glibc/ and musl/ each define these functions, and a build takes one of the two.
 */
#ifndef ALLOC_LIBC_SEAM_H
#define ALLOC_LIBC_SEAM_H

#include "base/hooks.h"

#include <link.h>
#include <sys/resource.h>

/* For what only the compiler can choose: an alias must be in the file of its target. */
#ifdef __GLIBC__
#define LIBC_IS_GLIBC 1
typedef __rlimit_resource_t libc_resource;
bool glibc_is_at_least(const char *version); /* Such as "2.36": what runs, not what built us. */
int libc_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void));
#else
#define LIBC_IS_GLIBC 0
typedef int libc_resource;
#define libc_atfork pthread_atfork
#endif

void musl_note_exit(void); /* From now on, other threads' forks wait for the end. */

/* ---- The process ---- */

/* Ends a process that runs on the other C library. Tells base/os.h what it can. */
void libc_start(void);

char **libc_variables(void); /* The environment, however early we start. May be NULL. */

/* Whether aligned_alloc refuses this alignment, which is not a power of two, or rounds it up. */
bool libc_refuses_alignment(size_t alignment);

/* The first step of our fork handlers, and the last. */
void libc_before_fork(void);
void libc_after_fork(bool is_child);

/* ---- The loader ---- */

/* A static program may have neither. */
extern Elf64_Dyn own_dynamic_section[] __asm__("_DYNAMIC") __attribute__((weak));
const struct link_map *libc_first_map(void);
bool libc_is_at(const struct link_map *map);

/* ---- Only in the shared libraries ---- */

/*
 * A sanitizer needs its own malloc, and AddressSanitizer stops if any library comes before it.
 * In the first constructor none of the program has run yet, so it can start again without us.
 * Returns if there is no need, or if that fails. The arguments are those of a constructor.
 */
void libc_make_way_for_sanitizer(char **arguments, char **variables);

/* Decides which of C++'s operators and jemalloc's functions are ours to serve. */
void libc_settle_stand_ins(void);

#endif
