/* hooks.c: a preload whose open, mmap and their kin allocate, as tracers and sandboxes do. */
#include <linux/fcntl.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/syscall.h>

/* The C library's headers are left out, because they declare these with other types. */
long syscall(long number, ...);
void *malloc(size_t size);
void free(void *object);

atomic_int hook_call_count;

static void allocate(void)
{
    hook_call_count++;
    free(malloc((size_t)32 << 20));
}

#define HOOK(name, ...)                                                                            \
    long name(long a, long b, long c, long d, long e, long f)                                      \
    {                                                                                              \
        (void)d, (void)e, (void)f;                                                                 \
        allocate();                                                                                \
        return syscall(__VA_ARGS__);                                                               \
    }

HOOK(open, SYS_openat, AT_FDCWD, a, b, c)
HOOK(open64, SYS_openat, AT_FDCWD, a, b, c)
HOOK(openat, SYS_openat, a, b, c, d)
HOOK(read, SYS_read, a, b, c)
HOOK(close, SYS_close, a, b, c)
HOOK(fcntl, SYS_fcntl, a, b, c)
HOOK(mmap, SYS_mmap, a, b, c, d, e, f)
HOOK(mmap64, SYS_mmap, a, b, c, d, e, f)
HOOK(munmap, SYS_munmap, a, b, c)
HOOK(mremap, SYS_mremap, a, b, c, d, e)
HOOK(madvise, SYS_madvise, a, b, c)
