#include "alloc/object/large.h"

#include "accounting/stock/obj_cgroup.h"
#include "alloc/object/density.h"
#include "base/syscall.h"

#include <sys/mman.h>

/* A copy of this size costs more than a turn at the span lock to find room to grow in. */
#define ROOMY_MIN_BYTES (32 * KIB)

/* Such a calloc is often a sparse table that lasts, and used pages would stay resident in it. */
#define TABLE_MIN_BYTES (32 * MIB)

void large_set_usable(struct span *span, size_t usable_bytes)
{
    int64_t delta = (int64_t)usable_bytes - (int64_t)span->usable_bytes;

    /* A stale mark of a free object here could be copied out by realloc, and later back. */
    if (heap_checks && span->usable_bytes == 0 && !span->is_zeroed)
        misuse_erase_marks(span->start);
    span->usable_bytes = usable_bytes;
    stat_add(this_deltas, STAT_LARGE_BYTES, delta);
}

/* Growth is geometric, so that copying stays linear. A limit on pages keeps the slack small. */
static size_t span_bytes_for(owner_id payer, size_t usable_bytes, bool will_grow)
{
    if (unlikely(payer_is_thrifty(payer)))
        return usable_bytes + (will_grow ? align_down(usable_bytes / 16, PAGE_BYTES) : 0);
    if (will_grow)
        return large_stepped(usable_bytes + align_down(usable_bytes / 4, PAGE_BYTES));
    if (usable_bytes >= MAPPING_MIN_BYTES)
        return align_up(usable_bytes, BLOCK_BYTES);
    return usable_bytes <= CACHED_SPAN_MAX_BYTES ? large_stepped(usable_bytes) : usable_bytes;
}

/* Anything but HUGE_NEVER takes system calls that a filter may not expect of malloc. */
static bool may_use_huge_pages(owner_id payer)
{
    return payer_page_kind(payer, true) == PAGES_HUGE && !os_should_avoid_barrier();
}

static enum huge_pages huge_pages_for(owner_id payer, size_t bytes, const struct request *request)
{
    if (bytes < MAPPING_MIN_BYTES || !may_use_huge_pages(payer))
        return HUGE_NEVER;
    return request->wants_zeroes ? HUGE_BY_SYSTEM : density_bet(bytes, request->outgrown_bytes);
}

/* These spans are whole blocks, so that they can become mappings again. */
static struct span *reuse_or_map(struct heap *heap, size_t bytes, const struct request *request,
                                 struct shortage *shortage)
{
    owner_id payer = heap->arena->payer;
    bool is_table = request->wants_zeroes && bytes >= TABLE_MIN_BYTES;
    bool may_reuse = !payer_is_thrifty(payer) && request->alignment <= HUGE_PAGE_BYTES && !is_table;

    bytes = align_up(bytes, os_page_bytes());
    if (!payer_pay(payer, bytes, shortage))
        return NULL;

    struct span *span =
        may_reuse ? span_reuse(bytes, max_u64(request->alignment, BLOCK_BYTES)) : NULL;

    if (span != NULL)
        return span;
    /* So many would add much to the peak that this block may set. */
    if (heap->spans.freed_bytes >= bytes)
        heap_spill_spans(heap);

    enum huge_pages huge_pages = huge_pages_for(payer, bytes, request);

    if (may_reuse && huge_pages != HUGE_WANTED && request->alignment <= BLOCK_BYTES)
        span = span_reuse_partly(bytes);
    if (span == NULL)
        span = mapping_take(bytes, request->alignment, huge_pages, &shortage->limit);
    if (span == NULL)
        payer_refund(payer, bytes);
    else
        wanted_bytes += bytes;
    return span;
}

static struct span *take_roomy(owner_id payer, size_t bytes, struct shortage *shortage)
{
    struct span *span =
        span_reuse_roomy(bytes, bytes >= MAPPING_MIN_BYTES ? BLOCK_BYTES : PAGE_BYTES);

    if (span == NULL || payer_pay(payer, bytes, shortage))
        return span;
    span_give_back(span);
    return NULL;
}

struct span *large_take(struct heap *heap, const struct request *request, struct shortage *shortage)
{
    owner_id payer = heap->arena->payer;
    size_t alignment = max_u64(request->alignment, PAGE_BYTES);
    size_t bytes = span_bytes_for(payer, request->usable_bytes, request->outgrown_bytes != 0);
    struct span *span = NULL;

    /* The gap that alignment leaves takes room in the page map, which a limit must cover. */
    if (unlikely(alignment > PAGE_BYTES) && payer_is_limited(payer))
        bytes += align_down(min_u64(alignment, HUGE_PAGE_BYTES) / PAGE_MAP_SHARE, PAGE_BYTES);
    if (request->outgrown_bytes >= ROOMY_MIN_BYTES && !payer_is_thrifty(payer))
        span = take_roomy(payer, bytes, shortage);

    /* Cached, it would split the room that the next one needs. But the checks look in caches. */
    bool skips_cache = span != NULL && !heap_checks;

    if (span == NULL)
        span = request->usable_bytes >= MAPPING_MIN_BYTES || alignment > HUGE_PAGE_BYTES
                   ? reuse_or_map(heap, bytes, request, shortage)
                   : heap_take_span(heap, bytes, alignment, shortage);
    if (span == NULL)
        return NULL;
    span->skips_cache = skips_cache || span->state == SPAN_MAPPING;
    large_set_usable(span, request->usable_bytes);
    return span;
}

/*
 * glibc unmaps such a block, so the program may have left any of its pages protected. A filter is
 * sure to allow mprotect only if the program has used it, which a guard page at an end shows.
 */
static void remove_guards(const struct span *span)
{
    if (!os_should_avoid_barrier() || !os_can_read(span->start) ||
        !os_can_read(span->start + span->usable_bytes - 1))
        SYSCALL(mprotect, align_down((uintptr_t)span->start, os_page_bytes()), span->usable_bytes,
                PROT_READ | PROT_WRITE);
}

void large_release(struct heap *heap, struct span *span)
{
    if (span->usable_bytes >= MAPPING_MIN_BYTES)
        remove_guards(span);
    if (heap != NULL && span->is_zeroed && span->bytes <= CACHED_SPAN_MAX_BYTES)
        density_judge(heap, span);
    large_set_usable(span, 0);
    if (heap == NULL || span->skips_cache || span->bytes > CACHED_SPAN_MAX_BYTES) {
        payer_give_back(owner_payer(span->tag), span, span->bytes);
        return;
    }
    if (heap_checks)
        poison_fill(span->start, poisoned_bytes(span->bytes));
    heap_keep_span(heap, span_bin(span->bytes), span);
}

static bool extend(owner_id payer, struct span *span, size_t bytes, struct shortage *shortage)
{
    bool is_mapping = span->state == SPAN_MAPPING;
    size_t added_bytes = (is_mapping ? align_up(bytes, os_page_bytes()) : bytes) - span->bytes;

    if (!payer_pay(payer, added_bytes, shortage))
        return false;
    if (is_mapping ? mapping_resize(span, bytes) : span_extend(span, bytes)) {
        wanted_bytes += added_bytes / 4; /* Much of it is not fresh, or is only room to grow. */
        return true;
    }
    payer_refund(payer, added_bytes);
    return false;
}

static void shorten(owner_id payer, struct span *span, size_t bytes)
{
    size_t old_bytes = span->bytes;
    struct span *tail;

    if (span->state == SPAN_MAPPING) {
        mapping_resize(span, bytes);
        payer_refund(payer, old_bytes - span->bytes);
    } else if ((tail = span_cut_tail(span, bytes)) != NULL) {
        payer_give_back(payer, tail, tail->bytes);
    }
}

static bool grow(owner_id payer, struct span *span, size_t usable_bytes, struct shortage *shortage)
{
    size_t roomy_bytes = span_bytes_for(payer, usable_bytes, true);

    if (span->state != SPAN_MAPPING) {
        /* Without a limit, a span that cannot get its slack here is better moved. */
        if (extend(payer, span, roomy_bytes, shortage) ||
            (payer_is_limited(payer) && extend(payer, span, usable_bytes, shortage)))
            return true;
        if (span->bytes < UNCOPIED_MIN_BYTES || !mapping_detach(span))
            return false;
        span->skips_cache = true;
    }
    if (may_use_huge_pages(payer))
        density_bet_again(span, usable_bytes);
    return extend(payer, span, roomy_bytes, shortage) ||
           extend(payer, span, usable_bytes, shortage);
}

bool large_resize(owner_id payer, struct span *span, size_t usable_bytes, struct shortage *shortage)
{
    if (usable_bytes > span->bytes && !grow(payer, span, usable_bytes, shortage))
        return false;

    /* A limit may come or go between the two, so neither bounds the other. */
    size_t bytes = span_bytes_for(payer, usable_bytes, false);

    if (usable_bytes < span->usable_bytes &&
        max_u64(bytes, span_bytes_for(payer, usable_bytes, true)) < span->bytes)
        shorten(payer, span, bytes);
    large_set_usable(span, usable_bytes);
    return true;
}
