/* os.h: memory, time and barriers from the kernel. Nothing here changes errno. */
#ifndef BASE_OS_H
#define BASE_OS_H

#include "base/compiler.h"

#include <time.h>

/* What only the C library can tell us. Start-up fills them in, and until then they are safe. */
INTERNAL const char *_Atomic host_single_threaded_flag;
INTERNAL int (*host_read_clock)(clockid_t clock, struct timespec *now); /* Not hooked. */

/* False whenever the process may have a second thread. */
static inline bool host_is_single_threaded(void)
{
    return *load_relaxed(&host_single_threaded_flag) != 0;
}

/* Our unit for spans and stocks. The kernel's own page may be larger: see os_page_bytes. */
#define PAGE_SHIFT 12
#define PAGE_BYTES ((size_t)1 << PAGE_SHIFT)
#define HUGE_PAGE_BYTES (2 * MIB)
#define NS_PER_SECOND 1000000000L

/* The kernel maps nothing higher unless it is asked to. */
#if defined(__x86_64__)
#define ADDRESS_BITS 47
#else
#define ADDRESS_BITS 48
#endif

enum huge_pages {
    HUGE_NEVER,
    HUGE_WANTED,
    HUGE_BY_SYSTEM /* As for any program that does not say. */
};

/* Zeroed memory, or NULL. It is MAP_NORESERVE. */
void *os_map(size_t bytes, size_t alignment, enum huge_pages huge_pages);

/* Pages that are resident already stay as they are. */
void os_advise(const void *start, size_t bytes, enum huge_pages huge_pages);

/* If the kernel cannot unmap, the pages are still given back. */
void os_unmap(void *start, size_t bytes);

/* Needs address space for the difference only. NULL leaves the mapping as it was. */
void *os_resize(void *start, size_t old_bytes, size_t new_bytes, bool may_move);

/* Gives back whole kernel pages. True only if they are known to read as zero now. */
bool os_purge(void *pages, size_t bytes);

/* The same for any range. The ends that are not whole pages are zeroed by hand. */
bool os_purge_bytes(char *start, size_t bytes);

/* Whether the kernel's overcommit policy would allow this much; MAP_NORESERVE never asks. */
bool os_can_commit(size_t bytes);

size_t os_mapped_bytes(void);

/* Whether the four bytes at an address are these. False if they are unaligned or cannot be read. */
bool os_has_word(const void *address, const char bytes[static 4]);
bool os_can_read(const void *byte);

/* Makes the next record of a mapped file safe to write. Changes no byte. Returns 0 or ENOSPC. */
int os_back_pages(void *first, size_t bytes);

/*
 * Puts the working folder before a relative name, unless a sandbox may forbid asking for it.
 * Returns 0 or an error number. Even then, `path` holds as much as is known and fits.
 */
int os_full_path(const char *name, char *path, size_t path_bytes);

uint64_t os_limit(int resource); /* The soft one. UINT64_MAX if there is none or it is unknown. */
unsigned os_cpu(void);
uint64_t os_coarse_ms(void);
uint64_t os_now_us(void);
uint64_t os_time_of_day_ns(void);
void os_sleep_us(uint64_t delay_us);

/* Between two polls. In a sandbox it spins, as a filter might kill us for sleeping. */
void os_pause_us(uint64_t delay_us);

/*
 * The program is confining itself. Its filter may kill for membarrier, and even for madvise, which
 * glibc's malloc calls only once there are threads. So we avoid those where no limit needs them.
 */
void os_expect_filter(void);
bool os_should_avoid_barrier(void);
bool os_should_avoid_purges(void);

/* From now on a filter may kill us for any system call that glibc's malloc would not make. */
void os_note_sandbox(void);
bool os_is_sandboxed(void);

/* Registering takes milliseconds once threads exist, so start-up does it. */
void os_barrier_enable(void);
void os_barrier_disable(void);
bool os_barrier_works(void);

/* Runs a full memory barrier in every thread. False, for good, once the host refuses. */
bool os_barrier(void);

#endif
