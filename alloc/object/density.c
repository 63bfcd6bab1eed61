#include "alloc/object/density.h"

#include "base/syscall.h"

#include <string.h>

/* A wrong guess wastes at most this many times what was used, and at most this much. */
#define CREDIT_PER_DENSE_BYTE 4
#define CREDIT_MAX_BYTES (8 * MIB)

/*
 * Looks at one page near the middle, away from any round offset. Asking the kernel would need a
 * system call that a sandbox may not expect of malloc.
 */
static bool seems_written(const char *object, size_t bytes)
{
    const uint64_t *page = (const void *)(object + align_down(bytes / 37 * 19, PAGE_BYTES));

    /* glibc unmaps such a block unread, so the program may have left it protected. */
    if (bytes > CACHED_SPAN_MAX_BYTES && !os_can_read(page))
        return false;
    for (size_t i = 0; i < PAGE_BYTES / sizeof(*page); i++) {
        if (page[i] != 0)
            return true;
    }
    return false;
}

void density_judge(struct heap *heap, const struct span *span)
{
    size_t *credit = &heap->spans.huge_credit_bytes;

    *credit = seems_written(span->start, span->usable_bytes)
                  ? min_u64(*credit + CREDIT_PER_DENSE_BYTE * span->usable_bytes, CREDIT_MAX_BYTES)
                  : 0;
}

/* The copy fills that much, and a buffer that grows is filled in order. */
enum huge_pages density_bet(size_t bytes, size_t outgrown_bytes)
{
    return outgrown_bytes >= bytes / CREDIT_PER_DENSE_BYTE ? HUGE_WANTED : HUGE_BY_SYSTEM;
}

void density_bet_again(struct span *span, size_t bytes)
{
    bool is_dense = span->usable_bytes >= bytes / CREDIT_PER_DENSE_BYTE &&
                    seems_written(span->start, span->usable_bytes);

    if (is_dense != span->has_huge_pages)
        os_advise(span->start, span->bytes, is_dense ? HUGE_WANTED : HUGE_NEVER);
    span->has_huge_pages = is_dense;
}

void density_zero(char *object, size_t bytes)
{
    if (bytes < MAPPING_MIN_BYTES || os_should_avoid_purges() || seems_written(object, bytes) ||
        !os_purge_bytes(object, bytes))
        memset(object, 0, bytes);
}
