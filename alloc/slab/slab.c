#include "alloc/slab/slab.h"

#include "base/meta.h"
#include "base/os.h"
#include "base/stat.h"
#include "base/syscall.h"
#include "base/text.h"

#define BATCH_OBJECTS 128

page_mask kernel_pages_touching(page_mask pages)
{
    page_mask touched = 0;

    if (likely(os_page_bytes() == PAGE_BYTES))
        return pages;
    for (size_t start = 0; start < SLAB_BYTES; start += os_page_bytes()) {
        page_mask kernel_page = pages_between(start, start + os_page_bytes());

        touched |= (pages & kernel_page) != 0 ? kernel_page : 0;
    }
    return touched;
}

struct slab *slab_create(struct span *span, struct slab_plan plan)
{
    struct slab *slab = slab_at(span->start);
    bool is_resident = plan.is_paid && (!span->is_zeroed || span->has_huge_pages);

    debug_assert(load_relaxed(&slab->object_bytes) == 0 && span->bytes == SLAB_BYTES);
    stat_add(this_deltas, STAT_SLAB_BYTES, SLAB_BYTES);
    slab->arena = plan.arena;
    slab->size_class = (uint8_t)plan.size_class;
    slab->span = span;
    slab->start = span->start;
    slab->payer = plan.payer;
    slab->stride_bytes = (uint16_t)plan.stride_bytes;
    slab->stride_reciprocal = UINT32_MAX / slab->stride_bytes + 1;
    slab->capacity = (uint16_t)((uint32_t)SLAB_BYTES / slab->stride_bytes);
    store_relaxed(&slab->free_list, NULL);
    store_relaxed(&slab->uncarved, slab_used_pages(slab));
    store_relaxed(&slab->owner, plan.owner);
    store_relaxed(&slab->object_bytes, plan.object_bytes);

    /* Untouched pages do not count, or threads' nearly empty slabs would use up a limit. */
    slab->absent = is_resident ? 0 : pages_between(0, SLAB_BYTES);
    if (!is_resident) {
        resident_sub(SLAB_BYTES);
        payer_refund(plan.payer, plan.is_paid ? SLAB_BYTES : 0);
    }
    return slab;
}

/* Like a lock, it costs no atomic operation until the process has a second thread. */
static uint64_t exchange_remote(struct slab *slab, uint64_t word)
{
    if (!host_is_single_threaded())
        return atomic_exchange_explicit(&slab->remote, word, memory_order_acq_rel);

    uint64_t former = load_relaxed(&slab->remote);

    store_relaxed(&slab->remote, word);
    return former;
}

uint32_t slab_collect(struct slab *slab, enum remote_mode mode)
{
    struct chain chain = chain_unpack(exchange_remote(slab, remote_empty(mode)));

    if (chain.count != 0) {
        free_list_set_next(slab_object_at(slab, chain.last), load_relaxed(&slab->free_list),
                           heap_checks);
        store_release(&slab->free_list, slab_object_at(slab, chain.first));
    }
    return load_acquire(&slab->countdown) + load_relaxed(&slab->uncounted) - chain.count -
           (chain.mode == REMOTE_CURRENT);
}

static size_t vector_bytes(const struct slab *slab)
{
    return slab->capacity * sizeof(owner_id);
}

/* A large vector is a span, so that it returns to the kernel with its slab. */
static bool vector_is_span(const struct slab *slab)
{
    return vector_bytes(slab) > PAGE_BYTES / 2;
}

static void free_vector(const struct slab *slab, owner_id *owners)
{
    if (vector_is_span(slab))
        span_give_back(page_map_span(owners));
    else
        meta_free(owners, vector_bytes(slab));
}

struct span *slab_destroy(struct slab *slab, bool wanted)
{
    size_t absent_bytes = pages_bytes(slab->absent);

    if (load_relaxed(&slab->owners) != NULL)
        free_vector(slab, load_relaxed(&slab->owners));
    store_relaxed(&slab->owner, OWNER_NONE);
    store_relaxed(&slab->owners, NULL);
    store_relaxed(&slab->object_bytes, 0);
    store_relaxed(&slab->local_heap, NULL);
    store_relaxed(&slab->shelf, NULL);
    store_relaxed(&slab->countdown, 0);
    store_relaxed(&slab->uncounted, 0);
    store_relaxed(&slab->remote, 0);
    slab->out_at_look = 0;
    stat_add(this_deltas, STAT_SLAB_BYTES, -(int64_t)SLAB_BYTES);

    /* A free span counts in full. If that passes the ceiling, giving it back purges it. */
    if (absent_bytes != 0)
        resident_add(absent_bytes);
    if (wanted && (absent_bytes == 0 || slab->payer == OWNER_NONE) && !resident_is_over_max())
        return slab->span;
    payer_give_back(slab->payer, slab->span, SLAB_BYTES - absent_bytes);
    return NULL;
}

static bool make_resident(struct slab *slab, page_mask pages, struct shortage *shortage)
{
    size_t bytes = pages_bytes(pages);

    if (!payer_pay(slab->payer, bytes, shortage))
        return false;
    if (!resident_try_add(bytes) && !spans_make_resident(bytes)) {
        payer_refund(slab->payer, bytes);
        shortage->limit = CGM_REFUSED_BY_RESIDENT;
        return false;
    }
    slab->absent &= (page_mask)~pages;
    return true;
}

uint32_t slab_carved_count(const struct slab *slab)
{
    uint32_t count = 0;

    if (!slab_can_carve(slab))
        return slab->capacity;
    for (unsigned left = (page_mask)~load_relaxed(&slab->uncarved); left != 0;) {
        unsigned after = left + (left & -left); /* Its lowest bit ends the first run of pages. */
        uint64_t start = (uint64_t)__builtin_ctz(left) * PAGE_BYTES;
        uint64_t end = (uint64_t)__builtin_ctz(after) * PAGE_BYTES;
        uint64_t first = start == 0 ? 0 : slab_index(slab, slab->start + start - 1) + 1;

        count += (uint32_t)sub_or_zero(
            end == SLAB_BYTES ? slab->capacity : slab_index(slab, slab->start + end), first);
        left &= after;
    }
    return count;
}

/* The lowest uncarved pages: enough for one object, or for a batch if they are resident anyway. */
static page_mask next_to_carve(const struct slab *slab, page_mask uncarved)
{
    size_t start = (size_t)__builtin_ctz(uncarved) * PAGE_BYTES;
    size_t end = min_u64(start + BATCH_OBJECTS * (size_t)slab->stride_bytes, SLAB_BYTES);
    page_mask run = uncarved & (page_mask) ~(uncarved + (uncarved & -uncarved));
    page_mask batch = slab->absent != 0 ? 0 : pages_between(start, end) & run;

    return (slab_pages_of(slab, slab_index(slab, slab->start + start)) | batch) & uncarved;
}

bool slab_carve(struct slab *slab, struct shortage *shortage)
{
    size_t stride = slab->stride_bytes;
    page_mask pages = next_to_carve(slab, load_relaxed(&slab->uncarved));
    page_mask rest = load_relaxed(&slab->uncarved) & (page_mask)~pages;

    /* Unused pages at the end come with the last ones, so that a full slab is fit for a cache. */
    page_mask fresh = rest == 0 ? slab->absent : slab->absent & kernel_pages_touching(pages);

    if (fresh != 0 && !make_resident(slab, fresh, shortage))
        return false;

    size_t first = slab_index(slab, slab->start + (size_t)__builtin_ctz(pages) * PAGE_BYTES);
    size_t last = min_u64(slab_index(slab, slab->start + (log2_floor(pages) + 1) * PAGE_BYTES - 1),
                          slab->capacity - 1U);
    size_t count = last - first + ((slab_pages_of(slab, last) & rest) == 0);
    char *objects = slab->start + first * stride;

    if (heap_checks) {
        for (size_t i = 0; i < count; i++)
            poison_object(objects + i * stride, stride);
        free_list_link_run(objects, count, stride, true);
    } else {
        free_list_link_run(objects, count, stride, false);
    }
    store_relaxed(&slab->uncarved, rest);
    store_release(&slab->free_list, objects);
    return true;
}

/* The vector is prefilled, so the heap's holder may go on allocating for the old owner. */
bool slab_share(struct slab *slab, cgm_refusal *refusal)
{
    owner_id owner = load_acquire(&slab->owner);
    owner_id *owners;
    owner_id *none = NULL;

    if (owner == OWNER_MIXED)
        return true;
    if (vector_is_span(slab)) {
        size_t bytes = align_up(vector_bytes(slab), PAGE_BYTES);
        struct span *span = span_take((struct span_request){bytes, PAGE_BYTES, PAGES_ANY}, refusal);

        owners = span == NULL ? NULL : (void *)span->start;
    } else {
        *refusal = CGM_REFUSED_BY_OS;
        owners = meta_alloc(vector_bytes(slab));
    }
    if (owners == NULL)
        return false;
    for (size_t i = 0, count = slab->capacity; i < count; i++)
        owners[i] = owner;

    if (!atomic_compare_exchange_strong_explicit(&slab->owners, &none, owners, memory_order_acq_rel,
                                                 memory_order_acquire))
        free_vector(slab, owners);
    store_release(&slab->owner, OWNER_MIXED);
    return true;
}
