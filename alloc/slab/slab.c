#include "alloc/slab/slab.h"

#include "alloc/page/span_purge.h"
#include "alloc/slab/poison.h"
#include "base/meta.h"
#include "base/resident.h"
#include "base/syscall.h"

/* A reused slab of smaller objects drops its old free list, to hand them out in address order. */
#define KEEP_LIST_MIN_BYTES KIB

static bool is_resident(const struct span *span)
{
    return !span->is_zeroed || span->has_huge_pages;
}

/* These bytes do not count as resident, or threads' nearly empty slabs would use up the ceiling. */
static size_t untouched_bytes(const struct slab *slab, size_t carved_count)
{
    if (is_resident(slab->span))
        return 0;
    return sub_or_zero(SLAB_BYTES, align_up(carved_count * slab->stride_bytes, os_page_bytes()));
}

struct slab *slab_create(struct span *span, size_t object_bytes, size_t stride_bytes,
                         owner_id owner, bool is_as_left)
{
    struct slab *slab = slab_at(span->start);

    if (!is_as_left || slab->stride_bytes != stride_bytes || stride_bytes < KEEP_LIST_MIN_BYTES) {
        store_relaxed(&slab->free_list, NULL);
        slab->carved_count = 0;
    }
    debug_assert(load_relaxed(&slab->object_bytes) == 0 && span->bytes == SLAB_BYTES);
    slab->span = span;
    slab->start = span->start;
    slab->stride_bytes = (uint32_t)stride_bytes;
    slab->stride_reciprocal = UINT32_MAX / (uint32_t)stride_bytes + 1;
    slab->capacity = (uint16_t)((uint32_t)SLAB_BYTES / (uint32_t)stride_bytes);
    store_relaxed(&slab->owner, owner);
    store_relaxed(&slab->object_bytes, object_bytes);
    if (!is_resident(span))
        resident_sub(untouched_bytes(slab, 0));
    return slab;
}

static size_t vector_bytes(const struct slab *slab)
{
    return slab->capacity * sizeof(owner_id);
}

static void free_vector(const struct slab *slab, owner_id *owners, struct span *span)
{
    if (span != NULL)
        span_give_back(span);
    else
        meta_free(owners, vector_bytes(slab));
}

struct span *slab_destroy(struct slab *slab)
{
    if (!is_resident(slab->span))
        resident_add(untouched_bytes(slab, slab->carved_count));
    if (load_relaxed(&slab->owners) != NULL)
        free_vector(slab, load_relaxed(&slab->owners), slab->owners_span);
    /* The free list cannot serve again, because it lacks the remote frees. */
    if (chain_unpack(load_relaxed(&slab->remote)).count != 0) {
        store_relaxed(&slab->free_list, NULL);
        slab->carved_count = 0;
    }
    store_relaxed(&slab->owners, NULL);
    store_relaxed(&slab->object_bytes, 0);
    store_relaxed(&slab->local_heap, NULL);
    store_relaxed(&slab->heap, NULL);
    store_relaxed(&slab->countdown, 0);
    store_relaxed(&slab->uncounted, 0);
    store_relaxed(&slab->remote, 0);
    slab->owners_span = NULL;
    slab->cache = NULL;
    return slab->span;
}

bool slab_carve(struct slab *slab)
{
    size_t stride = slab->stride_bytes;

    /* Linking touches the objects. Go a page at a time, unless they are resident anyway. */
    size_t batch_bytes = is_resident(slab->span) ? max_u64(PAGE_BYTES, 32 * stride) : PAGE_BYTES;
    size_t count = min_u64(slab->capacity - slab->carved_count,
                           max_u64(batch_bytes * slab->stride_reciprocal >> 32, 1));
    size_t new_bytes = untouched_bytes(slab, slab->carved_count) -
                       untouched_bytes(slab, slab->carved_count + count);

    if (new_bytes != 0 && !resident_try_add(new_bytes) && !spans_make_resident(new_bytes))
        return false;

    char *first = slab->start + slab->carved_count * stride;

    if (heap_checks) {
        for (size_t i = 0; i < count; i++)
            poison_object(first + i * stride, stride);
        free_list_link_run(first, count, stride, true);
    } else {
        free_list_link_run(first, count, stride, false);
    }
    slab->carved_count = (uint16_t)(slab->carved_count + count);
    store_release(&slab->free_list, first);
    return true;
}

/*
 * The vector is prefilled, so the heap's thread may go on allocating for the old owner without
 * knowing of it. Large vectors are spans, so that they return to the kernel with their slabs.
 */
bool slab_share(struct slab *slab, cgm_refusal *refusal)
{
    owner_id owner = load_acquire(&slab->owner);
    struct span *span = NULL;
    owner_id *owners;
    owner_id *none = NULL;

    if (owner == OWNER_MIXED)
        return true;
    if (vector_bytes(slab) > PAGE_BYTES / 2) {
        span = span_take(align_up(vector_bytes(slab), PAGE_BYTES), PAGE_BYTES, false, refusal);
        owners = span == NULL ? NULL : (void *)span->start;
    } else {
        *refusal = CGM_REFUSED_BY_OS;
        owners = meta_alloc(vector_bytes(slab));
    }
    if (owners == NULL)
        return false;
    for (size_t i = 0, count = slab->capacity; i < count; i++)
        owners[i] = owner;

    if (atomic_compare_exchange_strong_explicit(&slab->owners, &none, owners, memory_order_acq_rel,
                                                memory_order_acquire))
        slab->owners_span = span;
    else
        free_vector(slab, owners, span);
    store_release(&slab->owner, OWNER_MIXED);
    return true;
}
