#include "alloc/slab/misuse.h"

#include <string.h>

/* Only a span's ends are in the page map, so this searches backwards. */
static const struct span *span_around(const char *pointer)
{
    for (const char *page = pointer; page_map_leaf(page) != NULL && (uintptr_t)page > PAGE_BYTES;
         page -= PAGE_BYTES) {
        const struct span *span = page_map_span(page);

        if (span != NULL && (span->state == SPAN_TAKEN || span->state == SPAN_MAPPING) &&
            (uintptr_t)pointer - (uintptr_t)span->start < span->bytes)
            return span;
    }
    return NULL;
}

void misuse_foreign_pointer(const char *function, const void *pointer)
{
    const struct span *span = CGM_DEBUG ? span_around(pointer) : NULL;
    const struct slab *slab = CGM_DEBUG ? slab_at(pointer) : NULL;

    if (slab != NULL && load_relaxed(&slab->object_bytes) != 0)
        misuse_check_live(slab, pointer);
    if (span != NULL && span->usable_bytes != 0)
        report_misuse("free of an interior pointer", pointer, span->tag);
    if (span != NULL && span->start == pointer)
        report_misuse("double free of", pointer, span->tag);
    report_and_abort("%s(%p): not our pointer, or a double free", function, pointer);
}

void misuse_double_free(const void *object)
{
    report_misuse("double free of", object, slab_owner_of(slab_at(object), object));
}

static bool is_slot(const struct slab *slab, const void *pointer)
{
    uintptr_t offset = (uintptr_t)pointer - (uintptr_t)slab->start;

    return offset % slab->stride_bytes == 0 && offset / slab->stride_bytes < slab->capacity;
}

/* A cache's free objects may keep their contents, so kmem_cache.c checks those. */
void misuse_check_live(const struct slab *slab, const void *object)
{
    if (!is_slot(slab, object)) {
        bool is_in_object = slab_index(slab, object) < slab->capacity;

        report_misuse("free of an interior pointer", object,
                      is_in_object ? slab_owner_of(slab, object) : OWNER_NONE);
    }
    if (slab->cache == NULL &&
        poison_is_intact((const char *)object + LINK_BYTES, sizeof(uint64_t)))
        misuse_double_free(object);
}

void misuse_check_free(const struct slab *slab, void *object)
{
    misuse_check_live(slab, object);
    if (slab->cache == NULL)
        poison_fill(object, slab->stride_bytes);
}

void misuse_check_reuse(const struct slab *slab, const void *object)
{
    const void *next = free_list_next(object);

    if (!poison_is_intact((const char *)object + LINK_BYTES, slab->stride_bytes - LINK_BYTES) ||
        (next != NULL && !is_slot(slab, next)))
        report_misuse("write after free to", object, slab_owner_of(slab, object));
}

void misuse_mark_live(void *object)
{
    memset((char *)object + LINK_BYTES, 0, sizeof(uint64_t));
}
