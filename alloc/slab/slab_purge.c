/* slab_purge.c: gives the empty pages of a slab back to the kernel. */
#include "alloc/slab/misuse.h"

#define SLAB_PAGES (SLAB_BYTES / PAGE_BYTES)

/* For each page, how many of the objects that overlap it are free. */
struct tally {
    uint16_t free_counts[SLAB_PAGES];
};

static page_mask pages_of_object(const struct slab *slab, const void *object)
{
    return pages_between(slab_offset_of(object),
                         (size_t)slab_offset_of(object) + slab->stride_bytes);
}

/* A double free can make a list endless, so this is where a list is checked. */
static void tally_list(const struct slab *slab, const void *object, struct tally *tally)
{
    for (size_t count = 0; object != NULL; object = free_list_next(object, heap_checks)) {
        const char *next = free_list_next(object, heap_checks);

        if (++count > slab->capacity)
            misuse_not_live(slab, object);
        if (next != NULL && ((uintptr_t)next - (uintptr_t)slab->start >= SLAB_BYTES ||
                             !slab_starts_object(slab, next)))
            misuse_written(slab, object);
        for (unsigned pages = pages_of_object(slab, object); pages != 0; pages &= pages - 1)
            tally->free_counts[__builtin_ctz(pages)]++;
    }
}

/* On a carved page, only the objects at its two ends can reach into an uncarved one. */
static bool is_empty_page(const struct slab *slab, size_t page, const struct tally *tally)
{
    page_mask uncarved = load_relaxed(&slab->uncarved);
    const char *start = slab->start + page * PAGE_BYTES;
    size_t first = slab_index(slab, start);
    size_t last = min_u64(slab_index(slab, start + PAGE_BYTES - 1), slab->capacity - 1U);

    if (first > last || (uncarved >> page & 1) != 0)
        return true;

    size_t unlisted_count = (size_t)((slab_pages_of(slab, first) & uncarved) != 0) +
                            (last != first && (slab_pages_of(slab, last) & uncarved) != 0);

    return tally->free_counts[page] + unlisted_count == last - first + 1;
}

/* Writes only the links that change, so that the child of a fork copies few pages. */
static void unlink_objects_on(struct slab *slab, page_mask pages)
{
    void *kept = NULL;

    for (void *next, *object = load_relaxed(&slab->free_list); object != NULL; object = next) {
        next = free_list_next(object, heap_checks);
        if ((pages_of_object(slab, object) & pages) == 0)
            kept = object;
        else if (kept != NULL)
            free_list_set_next(kept, next, heap_checks);
        else
            store_relaxed(&slab->free_list, next);
    }
}

/* Pages that are locked in memory stay, and stay paid for. */
static void give_back_pages(struct slab *slab, page_mask pages)
{
    page_mask purged = 0;

    span_prepare_purge(slab->span);
    for (unsigned left = pages; left != 0;) {
        page_mask run = (page_mask)(left & ~(left + (left & -left)));

        if (os_purge(slab->start + (size_t)__builtin_ctz(run) * PAGE_BYTES, pages_bytes(run)))
            purged |= run;
        left &= ~(unsigned)run;
    }
    slab->absent |= purged;
    resident_sub(pages_bytes(purged));
    payer_refund(slab->payer, pages_bytes(purged));
}

bool slab_purge(struct slab *slab)
{
    struct tally tally = {0};
    page_mask in_use = 0;

    /* A constructor's work must last. */
    if (slab_link_offset(slab) != 0)
        return false;
    /* Following the list would wait for one cache miss after another. */
    for (size_t at = 0; at < SLAB_BYTES; at += max_u64(slab->stride_bytes, CACHE_LINE_BYTES))
        __builtin_prefetch(slab->start + at, 0, 2);
    tally_list(slab, load_relaxed(&slab->free_list), &tally);
    for (size_t page = 0; page < SLAB_PAGES; page++)
        in_use |= (page_mask)(!is_empty_page(slab, page, &tally) << page);

    page_mask empty = (page_mask) ~(kernel_pages_touching(in_use) | slab->absent);

    if (empty == 0)
        return false;
    unlink_objects_on(slab, empty);
    store_relaxed(&slab->uncarved, load_relaxed(&slab->uncarved) | (empty & slab_used_pages(slab)));
    give_back_pages(slab, empty);
    return true;
}
