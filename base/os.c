#include "base/os.h"

#include "base/syscall.h"

#include <errno.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

const char *_Atomic host_single_threaded_flag = "";
int (*host_read_clock)(clockid_t, struct timespec *) = clock_gettime;

static _Atomic size_t mapped_bytes;
static _Atomic bool barrier_works;
static _Atomic bool expects_filter;
static _Atomic bool is_sandboxed;

static char *map_anonymous(size_t bytes, int flags)
{
    long result =
        SYSCALL(mmap, NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1);

    return result < 0 ? NULL : (char *)result;
}

static size_t whole_pages(size_t bytes)
{
    return align_up(bytes, os_page_bytes());
}

void os_unmap(void *start, size_t bytes)
{
    bytes = whole_pages(bytes);
    if (bytes == 0)
        return;
    /* Splitting a mapping fails at the kernel's limit on their number. */
    if (SYSCALL(munmap, start, bytes) == 0)
        sub_relaxed(&mapped_bytes, bytes);
    else
        SYSCALL(madvise, start, bytes, MADV_DONTNEED);
}

void os_advise(const void *start, size_t bytes, enum huge_pages huge_pages)
{
    if (!os_is_sandboxed() && huge_pages != HUGE_BY_SYSTEM)
        SYSCALL(madvise, start, bytes, huge_pages == HUGE_WANTED ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void *os_map(size_t bytes, size_t alignment, enum huge_pages huge_pages)
{
    size_t slack_bytes = sub_or_zero(alignment, os_page_bytes());
    size_t total_bytes;

    bytes = whole_pages(bytes);
    if (__builtin_add_overflow(bytes, slack_bytes, &total_bytes))
        return NULL;

    /* A sandbox may forbid madvise. Since Linux 6.7, a stack gets no huge pages either. */
    int policy = os_is_sandboxed() && huge_pages == HUGE_NEVER ? MAP_STACK : 0;
    char *mapping = map_anonymous(total_bytes, MAP_NORESERVE | policy);

    if (mapping == NULL)
        return NULL;
    add_relaxed(&mapped_bytes, total_bytes);
    if (((uintptr_t)mapping + total_bytes - 1) >> ADDRESS_BITS != 0) {
        os_unmap(mapping, total_bytes);
        return NULL;
    }

    size_t head_bytes = slack_bytes == 0 ? 0 : -(uintptr_t)mapping & (alignment - 1);
    char *start = mapping + head_bytes;

    os_unmap(mapping, head_bytes);
    os_unmap(start + bytes, slack_bytes - head_bytes);
    os_advise(start, bytes, huge_pages);
    return start;
}

void *os_resize(void *start, size_t old_bytes, size_t new_bytes, bool may_move)
{
    long result = SYSCALL(mremap, start, old_bytes, new_bytes, may_move ? MREMAP_MAYMOVE : 0);

    if (result < 0)
        return NULL;
    add_relaxed(&mapped_bytes, new_bytes - old_bytes);
    return (void *)result;
}

/* Some emulators report success and leave the data, so the first purge is checked. */
bool os_purge(void *pages, size_t bytes)
{
    static _Atomic bool trusted;
    volatile char *start = pages;

    if (bytes == 0)
        return true;
    if (load_relaxed(&trusted))
        return SYSCALL(madvise, start, bytes, MADV_DONTNEED) == 0;

    *start = 1;
    if (SYSCALL(madvise, start, bytes, MADV_DONTNEED) != 0 || *start != 0) {
        *start = 0; /* The range may count as zeroed already. */
        return false;
    }
    store_relaxed(&trusted, true);
    return true;
}

bool os_purge_bytes(char *start, size_t bytes)
{
    size_t head_bytes = min_u64(-(uintptr_t)start % os_page_bytes(), bytes);
    size_t inner_bytes = align_down(bytes - head_bytes, os_page_bytes());

    if (!os_purge(start + head_bytes, inner_bytes))
        return false;
    memset(start, 0, head_bytes);
    memset(start + head_bytes + inner_bytes, 0, bytes - head_bytes - inner_bytes);
    return true;
}

bool os_can_commit(size_t bytes)
{
    char *probe = map_anonymous(bytes, 0);

    if (probe != NULL)
        SYSCALL(munmap, probe, whole_pages(bytes));
    return probe != NULL;
}

size_t os_mapped_bytes(void)
{
    return load_relaxed(&mapped_bytes);
}

/* A wait whose time is long past only compares. Sandboxes allow it, since threads need it. */
static long compare_in_kernel(uintptr_t address, uint32_t word)
{
    return SYSCALL(futex, address, FUTEX_WAIT_BITSET_PRIVATE, word, &(struct timespec){0}, 0,
                   FUTEX_BITSET_MATCH_ANY);
}

bool os_has_word(const void *address, const char bytes[static 4])
{
    uint32_t word;

    memcpy(&word, bytes, sizeof(word));

    long result = compare_in_kernel((uintptr_t)address, word);

    return result == -ETIMEDOUT || result == -EINTR;
}

bool os_can_read(const void *byte)
{
    return compare_in_kernel(align_down((uintptr_t)byte, sizeof(uint32_t)), 0) != -EFAULT;
}

/*
 * Touching a hole on a full filesystem raises SIGBUS. This has the kernel add zero to a word
 * instead, which reports the same fault as an error, and needs no descriptor. A page that begins
 * before the range is skipped, because the previous record has backed it.
 */
int os_back_pages(void *first, size_t bytes)
{
    uintptr_t start = (uintptr_t)first;

    for (uintptr_t page = align_up(start, PAGE_BYTES); page < start + bytes; page += PAGE_BYTES) {
        if (SYSCALL(futex, page, FUTEX_WAKE_OP_PRIVATE, 0, 0, page,
                    FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) < 0)
            return ENOSPC;
    }
    return 0;
}

int os_full_path(const char *name, char *path, size_t path_bytes)
{
    long length = name[0] == '/' || os_is_sandboxed() ? 0 : SYSCALL(getcwd, path, path_bytes);
    size_t at = length > 0 && (size_t)length < path_bytes ? (size_t)length : 0;
    size_t name_bytes = strnlen(name, path_bytes - at - 1);

    if (at != 0)
        path[at - 1] = '/';
    memcpy(path + at, name, name_bytes);
    path[at + name_bytes] = '\0';
    if (length < 0)
        return (int)-length;
    return at == (size_t)length && name[name_bytes] == '\0' ? 0 : ENAMETOOLONG;
}

uint64_t os_limit(int resource)
{
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};

    SYSCALL(prlimit64, 0, resource, NULL, &limit);
    return limit.rlim_cur;
}

unsigned os_cpu(void)
{
    int saved_errno = errno;
    int cpu = sched_getcpu();

    errno = saved_errno;
    return cpu < 0 ? 0 : (unsigned)cpu;
}

static uint64_t clock_ns(clockid_t clock)
{
    struct timespec now = {0};
    int saved_errno = errno;

    host_read_clock(clock, &now);
    errno = saved_errno;
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

uint64_t os_coarse_ms(void)
{
    return clock_ns(CLOCK_MONOTONIC_COARSE) / 1000000;
}

/* On some hosts a fine clock takes a system call, which a filter might kill us for. */
uint64_t os_now_us(void)
{
    return clock_ns(os_is_sandboxed() ? CLOCK_MONOTONIC_COARSE : CLOCK_MONOTONIC) / 1000;
}

uint64_t os_time_of_day_ns(void)
{
    return clock_ns(os_is_sandboxed() ? CLOCK_REALTIME_COARSE : CLOCK_REALTIME);
}

void os_sleep_us(uint64_t delay_us)
{
    struct timespec delay = {.tv_sec = (time_t)(delay_us / 1000000),
                             .tv_nsec = (long)(delay_us % 1000000 * 1000)};

    while (SYSCALL(nanosleep, &delay, &delay) == -EINTR)
        continue;
}

void os_pause_us(uint64_t delay_us)
{
    if (!os_is_sandboxed()) {
        os_sleep_us(delay_us);
        return;
    }

    /* Even a futex will not do: after a stop, it goes on through restart_syscall. */
    for (uint64_t end_us = os_now_us() + delay_us, now_us;
         (now_us = os_now_us()) != 0 && now_us < end_us;)
        continue;
}

void os_expect_filter(void)
{
    store_relaxed(&expects_filter, true);
}

bool os_should_avoid_barrier(void)
{
    return load_relaxed(&expects_filter);
}

bool os_should_avoid_purges(void)
{
    return load_relaxed(&expects_filter) && host_is_single_threaded();
}

void os_note_sandbox(void)
{
    os_expect_filter();
    store_relaxed(&is_sandboxed, true);
    os_barrier_disable();
}

bool os_is_sandboxed(void)
{
    return load_relaxed(&is_sandboxed);
}

void os_barrier_enable(void)
{
    store_relaxed(&barrier_works,
                  SYSCALL(membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0);
}

void os_barrier_disable(void)
{
    store_relaxed(&barrier_works, false);
}

bool os_barrier_works(void)
{
    return load_relaxed(&barrier_works);
}

bool os_barrier(void)
{
    if (os_barrier_works() && SYSCALL(membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0)
        return true;
    os_barrier_disable();
    return false;
}
