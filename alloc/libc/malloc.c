/* malloc.c: the C library's allocation functions, with its behaviour in the corners. */
#include "alloc/libc/malloc.h"

#include "alloc/libc/startup.h"
#include "alloc/object/check.h"
#include "alloc/object/object.h"
#include "base/resident.h"
#include "base/syscall.h"

#include <errno.h>
#include <string.h>

NOINLINE static void *alloc_general(size_t size, size_t alignment, bool zeroed)
{
    ensure_started();
    return object_noted(object_alloc_for(size, alignment, zeroed, OWNER_NONE), size);
}

NOINLINE static void *alloc_noted(size_t size, bool zeroed)
{
    return object_noted(object_alloc_slow(size, zeroed), size);
}

NOINLINE static void *alloc_slow(size_t size, bool zeroed)
{
    if (unlikely(foreign_allocator.alloc != NULL))
        return foreign_allocator.alloc(size, 0, zeroed);
    if (unlikely(this_thread == &no_thread))
        return alloc_general(size, 0, zeroed);
    return load_relaxed(&profile_is_on) ? alloc_noted(size, zeroed)
                                        : object_alloc_slow(size, zeroed);
}

/* `run` turns the checks on, so this is the path that most programs take. */
NOINLINE static void *alloc_checked(size_t size)
{
    void *object;

    return try_alloc_small(this_stock, size, 0, &object, true) ? object : alloc_slow(size, false);
}

FAST_PATH void *alloc(size_t size)
{
    void *object;

    if (object_try_alloc(&malloc_ends, this_stock, size, &object))
        return object;
    return is_below(size, &malloc_ends.checked) ? alloc_checked(size) : alloc_slow(size, false);
}

void *ENTRY(malloc)(size_t size)
{
    return alloc(size);
}

void ENTRY(free)(void *object)
{
    object_free(object);
}

void *ENTRY(calloc)(size_t count, size_t size)
{
    size_t bytes = array_bytes(count, size);
    void *object;

    /* Twice, so that no copy of it, nor its class, is kept as well. That would need the stack. */
    keep_in_register(bytes);
    if (!object_try_alloc(&malloc_ends, this_stock, bytes, &object))
        return alloc_slow(bytes, true);
    keep_in_register(bytes);
    return memset(object, 0, size_class_bytes[size_class_of(bytes)]);
}

void *ENTRY(realloc)(void *object, size_t size)
{
    /* For a size of 0 musl returns a block, so its programs may take NULL for a failure. */
    if (!LIBC_IS_GLIBC && size == 0)
        size = 1;
    return object == NULL ? alloc(size) : object_resize(object, size);
}

/* `alignment` is a power of two. */
static void *alloc_aligned(size_t alignment, size_t size)
{
    if (unlikely(foreign_allocator.alloc != NULL))
        return foreign_allocator.alloc(size, alignment, false);
    if (size - 1 < KMALLOC_MAX_CACHE_SIZE && alignment <= KMALLOC_MAX_CACHE_SIZE)
        return alloc(align_up(size, alignment));
    /* A span starts on a page. */
    return size != 0 && alignment <= PAGE_BYTES ? alloc_slow(size, false)
                                                : alloc_general(size, alignment, false);
}

void *ENTRY(memalign)(size_t alignment, size_t size)
{
    if (alignment > SIZE_MAX / 2 + 1) {
        errno = EINVAL;
        return NULL;
    }
    return alloc_aligned((size_t)2 << log2_floor(max_u64(alignment, sizeof(void *)) - 1), size);
}

/* Older Valgrinds replace memalign but not aligned_alloc, so the call must not be inlined. */
static void *own_memalign(size_t alignment, size_t size) ALIAS_OF(memalign);
static __typeof__(memalign) *const volatile call_memalign = own_memalign;

void *ENTRY(aligned_alloc)(size_t alignment, size_t size)
{
    if (!is_power_of_two(alignment) && libc_refuses_alignment(alignment)) {
        errno = EINVAL;
        return NULL;
    }
    return call_memalign(alignment, size);
}

int ENTRY(posix_memalign)(void **object, size_t alignment, size_t size)
{
    if (!is_power_of_two(alignment) || alignment < sizeof(void *))
        return EINVAL;

    void *allocated = alloc_aligned(alignment, size);

    if (allocated == NULL)
        return ENOMEM;
    *object = allocated;
    return 0;
}

void *ENTRY(valloc)(size_t size)
{
    return alloc_aligned(os_page_bytes(), size);
}

void *ENTRY(pvalloc)(size_t size)
{
    size_t page_bytes = os_page_bytes();

    return alloc_aligned(page_bytes,
                         size > PTRDIFF_MAX ? size : align_up(max_u64(size, 1), page_bytes));
}

size_t ENTRY(malloc_usable_size)(void *object)
{
    size_t bytes = object_find(object).usable_bytes;

    return bytes == 0 && foreign_allocator.usable_size != NULL
               ? foreign_allocator.usable_size(object)
               : bytes;
}

int ENTRY(malloc_trim)(size_t pad)
{
    size_t before = resident_bytes();

    (void)pad;
    if (CGM_DEBUG)
        check_all_if_alone();
    trim_process();
    return resident_bytes() < before;
}

/* Wrappers call these, to reach the allocator that lies under them. */
#if defined(CGM_INTERPOSE) && LIBC_IS_GLIBC
ENTRY_POINT void *__libc_malloc(size_t size) ALIAS_OF(malloc);
ENTRY_POINT void *__libc_calloc(size_t count, size_t size) ALIAS_OF(calloc);
ENTRY_POINT void *__libc_realloc(void *object, size_t size) ALIAS_OF(realloc);
ENTRY_POINT void *__libc_memalign(size_t alignment, size_t size) ALIAS_OF(memalign);
ENTRY_POINT void *__libc_valloc(size_t size) ALIAS_OF(valloc);
ENTRY_POINT void *__libc_pvalloc(size_t size) ALIAS_OF(pvalloc);
ENTRY_POINT void __libc_free(void *object) ALIAS_OF(free);
#endif
