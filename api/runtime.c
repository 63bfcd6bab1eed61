/* runtime.c: the allocator of a language whose memory does not come from malloc. */
#include "accounting/charge.h"
#include "alloc/object/object.h"
#include "api/api.h"

#include <string.h>

static bool is_alignment(size_t alignment)
{
    return api_status(alignment == 0 || is_power_of_two(alignment) ? 0 : EINVAL) == 0;
}

NOINLINE static void *alloc_general(size_t size, size_t alignment, unsigned flags)
{
    bool zeroed = flags == CGM_ALLOC_ZERO;
    void *object;

    if (!is_alignment(alignment) || api_status(zeroed || flags == 0 ? 0 : EINVAL) != 0)
        return NULL;
    if (alignment <= MIN_ALIGNMENT && this_thread != &no_thread) {
        if (zeroed && object_try_alloc(&api_ends, this_stock, size, &object))
            return memset(object, 0, size);
        return object_noted(object_alloc_slow(size, zeroed), size);
    }
    ensure_started();
    return object_noted(object_alloc_for(size, alignment, zeroed, OWNER_NONE), size);
}

void *cgm_alloc(size_t size, size_t alignment, unsigned flags)
{
    void *object;

    if (unlikely((alignment | flags) != 0))
        return alloc_general(size, alignment, flags);
    if (object_try_alloc(&api_ends, this_stock, size, &object))
        return object;
    return alloc_general(size, 0, 0);
}

static bool is_this_groups(owner_id owner)
{
    return owner == this_stock->owner || obj_cgroup_at(owner)->group == cgm_self();
}

void *cgm_resize(void *object, size_t size, size_t alignment)
{
    if (object == NULL)
        return cgm_alloc(size, alignment, 0);
    if (!is_alignment(alignment))
        return NULL;

    struct found_object found = object_find(object);
    bool fits = size <= found.usable_bytes;

    if (found.usable_bytes == 0)
        misuse_foreign_pointer("cgm_resize", object);

    /* Up to a page, an object is aligned wherever it lies if its size is a multiple. */
    if (alignment <= PAGE_BYTES && size <= PTRDIFF_MAX && (fits || is_this_groups(found.owner)))
        return object_resize(object, align_up(max_u64(size, 1), max_u64(alignment, 1)));
    if (fits && size >= found.usable_bytes / 2)
        return object;

    void *moved = fits ? object_noted(object_alloc_for(size, alignment, false, found.owner), size)
                       : cgm_alloc(size, alignment, 0);

    if (moved == NULL)
        return fits ? object : NULL;
    memcpy(moved, object, min_u64(size, found.usable_bytes));
    object_free(object);
    return moved;
}

/* The thread's next allocation past a limit is then an exact charge, and so is counted. */
uint64_t cgm_overdraft_count(void)
{
    overdraft_close_stocks();
    this_task.overrun_count = 0;
    return this_task.overdraft_count;
}
