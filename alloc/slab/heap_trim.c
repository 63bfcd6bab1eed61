#include "alloc/slab/heap_trim.h"

#include "alloc/slab/heap_free.h"
#include "alloc/slab/heap_pages.h"

#include <string.h>

/* Each rest that the program cuts short doubles the frees that it takes to begin the next. */
#define REST_AFTER_BYTES (512 * KIB)
#define REST_DOUBLINGS_MAX 5

#define LOOKS_PER_CLASS 32

/* A slab is sparse if at most one of this many objects is in use. */
#define SPARSE_SHARE 4

/* Each object that was freed onto a ready list may be the last of its slab. */
static bool give_up_objects(struct heap *heap, int64_t *effort)
{
    for (unsigned size_class = 0; size_class < CLASS_COUNT; size_class++) {
        if (*effort <= 0)
            return false;
        *effort -= (int64_t)min_u64(heap_return_ready(heap, size_class), READY_ROOM_OBJECTS) *
                   EFFORT_TO_RETURN;
    }
    heap_send_outgoing(heap);
    if (heap_ready_owner(heap) != OWNER_NONE)
        heap_set_gate(heap, OWNER_NONE);
    for (unsigned size_class = 0; size_class < CLASS_COUNT; size_class++) {
        struct slab *slab = heap->current[size_class];

        if (slab == &empty_slab)
            continue;
        shelf_lock(&heap->shelf);

        bool is_empty = heap_retire_current(heap, size_class);

        heap->shelf.slabs_lost += is_empty;
        shelf_unlock(&heap->shelf);
        if (is_empty)
            heap_release_slab(heap, slab);
    }
    return true;
}

void heap_rest(struct heap *heap, size_t freed_bytes)
{
    if (freed_bytes >> heap->rest_count < REST_AFTER_BYTES || heap->is_resting)
        return;
    heap->is_resting = true;
    heap_rest_spans(heap);
    heap->is_resting = give_up_objects(heap, &(int64_t){STEP_EFFORT});
    heap->rest_count += heap->is_resting && heap->rest_count < REST_DOUBLINGS_MAX;
}

/* Cold comes last, because a trim that finds a heap cold does not ask whether it is busy. */
void heap_empty(struct heap *heap, int64_t *effort)
{
    if (!give_up_objects(heap, effort))
        return;
    *effort -= EFFORT_TO_EMPTY;
    heap->rest_count = 0;
    heap->is_resting = false;
    heap_give_back_spans(heap);
    heap_set_gate(heap, GATE_COLD);
    shelf_lock(&heap->shelf);
    shelf_set_warm(&heap->shelf, false);
    shelf_unlock(&heap->shelf);
}

void heap_recover(struct heap *heap)
{
    memset(&heap->ready, 0, sizeof(heap->ready));
    memset(heap->outgoing, 0, sizeof(heap->outgoing));
    heap_forget_spans(heap);
    heap_empty(heap, &(int64_t){INT64_MAX});
    heap_leave(heap);
}

/* Under the lock. The slabs that it passes over go to the front, to be used first. */
static struct slab *next_to_go(struct shelf *shelf, unsigned size_class, enum slab_choice choice)
{
    struct slab *first_passed = NULL;
    struct slab *slab;

    for (unsigned looks = 0; looks < LOOKS_PER_CLASS; looks++) {
        if ((slab = shelf_last(shelf, size_class)) == first_passed)
            break;

        uint32_t out = slab_out_count(slab);

        if (choice == EVERY_SLAB || out == 0 ||
            (out == slab->out_at_look &&
             (choice == STALE_SLABS || out * SPARSE_SHARE <= slab->capacity)))
            return slab;
        slab->out_at_look = (uint16_t)out;
        first_passed = first_passed != NULL ? first_passed : slab;
        cds_list_move(&slab->link, &shelf->listed[size_class]);
    }
    return NULL;
}

bool shelf_has_slabs_to_give(struct shelf *shelf, enum slab_choice choice)
{
    bool has_any = false;

    shelf_lock(shelf);
    for (unsigned size_class = 0; !has_any && size_class < CLASS_COUNT; size_class++)
        has_any = next_to_go(shelf, size_class, choice) != NULL;
    shelf_unlock(shelf);
    return has_any;
}

/* A slab that is sent to be purged costs the effort of that too, or the orphans would pile up. */
void heap_disown_slabs(struct heap *heap, enum slab_choice choice, int64_t *effort)
{
    int64_t left = *effort;

    shelf_lock(&heap->shelf);
    shelf_lock(&heap->arena->orphans);
    for (unsigned size_class = 0; size_class < CLASS_COUNT; size_class++) {
        for (struct slab *slab;
             left > 0 && (slab = next_to_go(&heap->shelf, size_class, choice)) != NULL;) {
            shelf_move(slab, &heap->arena->orphans, false);
            heap->shelf.slabs_lost++;
            left -= choice == EVERY_SLAB ? EFFORT_TO_MOVE : EFFORT_TO_PURGE;
            *effort -= EFFORT_TO_MOVE;
        }
    }
    shelf_unlock(&heap->arena->orphans);
    shelf_unlock(&heap->shelf);
}

/* Meanwhile the slab is on no list, and a free into it waits for the lock of purging_shelf. */
static bool purge_one(struct arena *arena, unsigned size_class, enum slab_choice choice,
                      int64_t *effort)
{
    shelf_lock(&purging_shelf);
    shelf_lock(&arena->orphans);

    struct slab *slab = next_to_go(&arena->orphans, size_class, choice);
    uint32_t out = slab == NULL ? 0 : slab_collect(slab, REMOTE_FIRST);

    if (slab != NULL)
        shelf_unlist(slab);
    if (out != 0) {
        store_relaxed(&slab->countdown, out);
        store_relaxed(&slab->uncounted, 0);
        store_release(&slab->shelf, &purging_shelf);
        shelf_unlock(&arena->orphans);
        if (!slab_purge(slab) && choice != EVERY_SLAB)
            *effort -= EFFORT_IN_VAIN;
        shelf_lock(&arena->orphans);
        shelf_move(slab, &arena->purged, slab_has_freed_objects(slab));
    }
    shelf_unlock(&arena->orphans);
    shelf_unlock(&purging_shelf);
    if (slab != NULL && out == 0)
        heap_release_slab(NULL, slab);
    return slab != NULL;
}

/* Other threads may go on adding orphans, so it stops after as many as there were. */
void arena_purge_orphans(struct arena *arena, enum slab_choice choice, int64_t *effort)
{
    size_t count = load_relaxed(&arena->orphans.count);

    for (unsigned size_class = 0; size_class < CLASS_COUNT; size_class++) {
        for (size_t left = count;
             left != 0 && *effort > 0 && shelf_has_class(&arena->orphans, size_class) &&
             purge_one(arena, size_class, choice, effort);
             left--)
            *effort -= EFFORT_TO_PURGE;
    }
}
