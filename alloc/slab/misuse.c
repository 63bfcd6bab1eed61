#include "alloc/slab/misuse.h"

#include "alloc/page/page_map.h"

#include <string.h>

#define POISON_WORD 0xDEADF3EEDEADF3EEU
#define PATH_TEXT_BYTES 256

/* The slab outlives its objects, so a freed one's owner may be gone, or have been reused. */
static _Noreturn void blame(const char *fault, const void *pointer, owner_id owner)
{
    char path[PATH_TEXT_BYTES];
    struct text text = text_in(path, sizeof(path));

    if (!CGM_DEBUG || owner == OWNER_NONE)
        report_and_abort("%s %p", fault, pointer);
    group_add_path(group_survivor(obj_cgroup_slot(obj_cgroup_at(owner))), &text);
    report_and_abort("%s %p, owned by group %s", fault, pointer, path);
}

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
    const struct slab *slab = CGM_DEBUG ? page_map_slab(pointer) : NULL;

    if (slab != NULL && load_relaxed(&slab->object_bytes) != 0)
        misuse_check_live(slab, pointer);
    if (span != NULL && span->usable_bytes != 0)
        blame("free of an interior pointer", pointer, span->owner);
    if (span != NULL && span->start == pointer)
        blame("double free of", pointer, span->owner);
    report_and_abort("%s(%p): not our pointer, or a double free", function, pointer);
}

void misuse_double_free(const void *object)
{
    blame("double free of", object, slab_owner_of(page_map_slab(object), object));
}

/* Depends on the place, so that a copy of uninitialised bytes does not look freed. */
static uint64_t poison_for(const uint64_t *word)
{
    return POISON_WORD ^ (uintptr_t)word;
}

void misuse_poison(void *start, size_t bytes)
{
    uint64_t *words = start;

    for (size_t i = 0; i < bytes / sizeof(*words); i++)
        words[i] = poison_for(&words[i]);
}

static bool is_poisoned(const void *start, size_t bytes)
{
    const uint64_t *words = start;

    for (size_t i = 0; i < bytes / sizeof(*words); i++) {
        if (words[i] != poison_for(&words[i]))
            return false;
    }
    return true;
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

        blame("free of an interior pointer", object,
              is_in_object ? slab_owner_of(slab, object) : OWNER_NONE);
    }
    if (slab->cache == NULL && is_poisoned((const struct object *)object + 1, sizeof(uint64_t)))
        misuse_double_free(object);
}

void misuse_check_free(const struct slab *slab, void *object)
{
    misuse_check_live(slab, object);
    if (slab->cache == NULL)
        misuse_poison(object, slab->stride_bytes);
}

void misuse_check_reuse(const struct slab *slab, struct object *object)
{
    if (!is_poisoned(object + 1, slab->stride_bytes - sizeof(*object)) ||
        (object->next != NULL && !is_slot(slab, object->next)))
        blame("write after free to", object, slab_owner_of(slab, object));
    memset(object + 1, 0, sizeof(uint64_t));
}

void misuse_check_poison(const void *start, size_t bytes, owner_id owner)
{
    if (!is_poisoned(start, bytes))
        blame("write after free to", start, owner);
}
