#include "tests/faults/kernel.h"

#include <linux/futex.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#define HIGH_ADDRESS (1L << 51)
#define RANGE_STEP_BYTES (64 * KIB)

struct kernel_manner kernel_manner;
struct kernel_record *kernel_record;

static long real_call(long number, const long arguments[6])
{
    int saved_errno = errno;
    long result = syscall(number, arguments[0], arguments[1], arguments[2], arguments[3],
                          arguments[4], arguments[5]);

    if (result == -1)
        result = -errno;
    errno = saved_errno;
    return result;
}

#define REAL(name, ...) real_call(SYS_##name, (const long[6]){__VA_ARGS__})

size_t os_page_bytes(void)
{
    return max_u64(kernel_manner.page_bytes, getauxval(AT_PAGESZ));
}

/* ---- Failing ---- */

/* What the real call gives on a bad day, or 0 if it has none. */
static int error_for(long number, const long arguments[6])
{
    switch (number) {
    case SYS_getpid:
    case SYS_geteuid:
        return 0;
    case SYS_write: /* The tests read from stderr why a process ended. */
        return arguments[0] == STDERR_FILENO ? 0 : EAGAIN;
    case SYS_futex:
        if (arguments[1] == FUTEX_WAIT_PRIVATE)
            return EINTR;
        return arguments[1] == FUTEX_WAKE_OP_PRIVATE ? EFAULT : 0;
    case SYS_mmap:
    case SYS_mremap:
    case SYS_munmap:
        return ENOMEM;
    case SYS_madvise:
        return EINVAL;
    case SYS_eventfd2:
    case SYS_inotify_init1:
    case SYS_openat:
        return EMFILE;
    case SYS_fcntl:
        return ENOLCK;
    case SYS_ftruncate:
    case SYS_inotify_add_watch:
    case SYS_pwrite64:
        return ENOSPC;
    case SYS_kill:
    case SYS_membarrier:
    case SYS_nanosleep:
    case SYS_prlimit64:
        return EPERM;
    default:
        return EIO;
    }
}

static bool is_due_to_fail(long number)
{
    test_require(number >= 0 && number < SYSCALL_NUMBERS);
    unsigned ordinal = ++kernel_record->calls[number];

    if (kernel_manner.fail_at == 0 || number != kernel_manner.fail_number)
        return false;
    return kernel_manner.keeps_failing ? ordinal >= kernel_manner.fail_at
                                       : ordinal == kernel_manner.fail_at;
}

static long fault(int error)
{
    kernel_record->fault_count++;
    return -error;
}

/* ---- Mappings ---- */

static long whole_pages(long bytes)
{
    return (long)align_up((size_t)bytes, os_page_bytes());
}

static void require_aligned(long address)
{
    test_require((size_t)address % os_page_bytes() == 0);
}

static long map_in_range(const long arguments[6])
{
    long bytes = arguments[1];

    for (long at = (long)kernel_manner.range_start; at + bytes <= (long)kernel_manner.range_end;
         at += RANGE_STEP_BYTES) {
        long address = REAL(mmap, at, bytes, arguments[2], arguments[3] | MAP_FIXED_NOREPLACE, -1);

        if (address == at)
            return address;
        if (address >= 0)
            REAL(munmap, address, bytes);
    }
    return fault(ENOMEM);
}

static long map_aligned(const long arguments[6])
{
    long bytes = arguments[1];
    long slack_bytes = (long)(os_page_bytes() - getauxval(AT_PAGESZ));

    if (slack_bytes == 0)
        return real_call(SYS_mmap, arguments);

    long space = REAL(mmap, 0, bytes + slack_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

    if (space < 0)
        return space;

    long start = whole_pages(space);

    REAL(munmap, space, start - space);
    REAL(munmap, start + bytes, space + slack_bytes - start);
    return REAL(mmap, start, bytes, arguments[2], arguments[3] | MAP_FIXED, arguments[4],
                arguments[5]);
}

static long map(const long arguments[6])
{
    bool is_anonymous = (arguments[3] & MAP_ANONYMOUS) != 0;

    test_require(arguments[0] == 0);
    require_aligned(arguments[5]);
    if (is_anonymous && kernel_manner.maps_high) {
        kernel_record->fault_count++;
        kernel_record->high_mapping_count++;
        return HIGH_ADDRESS;
    }
    return is_anonymous && kernel_manner.range_end != 0 ? map_in_range(arguments)
                                                        : map_aligned(arguments);
}

static long unmap(const long arguments[6])
{
    if (arguments[0] != HIGH_ADDRESS)
        return real_call(SYS_munmap, arguments);
    kernel_record->high_mapping_count--;
    return 0;
}

static long remap(long arguments[6])
{
    bool moves = arguments[3] != 0;

    /* The real kernel would choose an address outside a narrow range. */
    if (arguments[3] == MREMAP_MAYMOVE && kernel_manner.range_end != 0)
        return fault(ENOMEM);
    require_aligned(arguments[4]);
    arguments[2] = whole_pages(arguments[2]);
    if (!moves && kernel_manner.range_end != 0 &&
        arguments[0] + arguments[2] > (long)kernel_manner.range_end)
        return fault(ENOMEM);

    long result = real_call(SYS_mremap, arguments);

    kernel_record->move_count += moves && result >= 0;
    return result;
}

static long advise(const long arguments[6])
{
    if (arguments[2] != MADV_DONTNEED || kernel_manner.purge == PURGE_WORKS)
        return real_call(SYS_madvise, arguments);
    return fault(kernel_manner.purge == PURGE_FAILS ? EINVAL : 0);
}

long os_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    long arguments[6] = {a, b, c, d, e, f};
    int error = error_for(number, arguments);

    if (error != 0 && is_due_to_fail(number)) {
        /* Even a close that fails gives up the descriptor. */
        if (number == SYS_close)
            real_call(number, arguments);
        return fault(error);
    }
    if (number != SYS_mmap && number != SYS_munmap && number != SYS_mremap && number != SYS_madvise)
        return real_call(number, arguments);

    /* The kernel rounds lengths up, so a careless one takes a neighbour's bytes with it. */
    require_aligned(a);
    arguments[1] = whole_pages(b);
    if (number == SYS_mmap)
        return map(arguments);
    if (number == SYS_munmap)
        return unmap(arguments);
    return number == SYS_mremap ? remap(arguments) : advise(arguments);
}

/* ---- Running ---- */

void kernel_run(struct test_child *child, struct kernel_manner manner, void (*run)(void *),
                void *arg)
{
    if (kernel_record == NULL)
        kernel_record = mmap(NULL, sizeof(*kernel_record), PROT_READ | PROT_WRITE,
                             MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    test_require(kernel_record != MAP_FAILED);
    memset(kernel_record, 0, sizeof(*kernel_record));
    kernel_manner = manner;
    test_run_child(child, run, arg, TEST_CHILD_TIMEOUT_S);
}

void kernel_heal(void)
{
    kernel_manner = (struct kernel_manner){.page_bytes = kernel_manner.page_bytes};
}
