#include "tests/model/model.h"

#include <inttypes.h>

#include "tests/support/test.h"

void model_create(struct model_group *group, struct model_group *parent)
{
    *group = (struct model_group){
        .handle = cgm_create(parent != NULL ? parent->handle : cgm_home(), NULL, 0),
        .parent = parent,
        .max_bytes = CGM_UNLIMITED,
    };
    test_require(group->handle != 0);
    if (parent != NULL)
        parent->child_count++;
}

void model_remove(struct model_group *group)
{
    test_require(cgm_remove(group->handle) == 0);
    group->removed = true;
    group->max_bytes = CGM_UNLIMITED;
    if (group->parent != NULL)
        group->parent->child_count--;
}

void model_set_max(struct model_group *group, uint64_t max_bytes)
{
    test_require(cgm_set(group->handle, CGM_MAX, max_bytes) == 0);
    group->max_bytes = max_bytes;
}

void model_set_reserve(struct model_group *group, uint64_t reserve_bytes)
{
    test_require(cgm_set(group->handle, CGM_RESERVE, reserve_bytes) == 0);
    group->reserve_bytes = reserve_bytes;
}

void model_settle_reserve(struct model_group *group)
{
    if (group->reserve_bytes == 0 ||
        group->live_bytes + 2 * group->reserve_bytes <= group->max_bytes)
        group->reserve_is_open = false;
}

struct model_group *model_survivor(struct model_group *group)
{
    while (group->removed)
        group = group->parent;
    return group;
}

struct model_group *model_common_ancestor(struct model_group *a, struct model_group *b)
{
    for (; a != NULL; a = a->parent) {
        for (const struct model_group *above_b = b; above_b != NULL; above_b = above_b->parent) {
            if (above_b == a)
                return a;
        }
    }
    return NULL;
}

uint64_t model_room(const struct model_group *group, const struct model_group *stop)
{
    uint64_t room_bytes = UINT64_MAX;

    for (; group != stop; group = group->parent) {
        uint64_t limit_bytes =
            sub_or_zero(group->max_bytes, group->reserve_is_open ? 0 : group->reserve_bytes);

        room_bytes = min_u64(room_bytes, sub_or_zero(limit_bytes, group->live_bytes));
    }
    return room_bytes;
}

bool model_refuse(struct model_group *group, const struct model_group *stop, uint64_t bytes,
                  cgm_group refuser)
{
    while (group != stop && group->handle != refuser)
        group = group->parent;
    if (group == stop || bytes <= model_room(group, group->parent))
        return false;
    group->reserve_is_open = true;
    return true;
}

bool model_add(struct model_group *group, uint64_t bytes)
{
    bool fits = true;

    for (; group != NULL; group = group->parent) {
        if (atomic_fetch_add(&group->live_bytes, bytes) + bytes > group->max_bytes)
            fits = false;
    }
    return fits;
}

void model_subtract(struct model_group *group, uint64_t bytes)
{
    for (; group != NULL; group = group->parent)
        atomic_fetch_sub(&group->live_bytes, bytes);
}

void model_check(const struct model_group *group)
{
    uint64_t expected_bytes = group->live_bytes;
    uint64_t live_bytes = 0;
    uint64_t current_bytes = 0;

    if (group->removed) {
        test_require(cgm_get(group->handle, CGM_LIVE, &live_bytes) == -1 && errno == ENOENT);
        return;
    }
    test_require(cgm_get(group->handle, CGM_CURRENT, &current_bytes) == 0);
    test_require(cgm_get(group->handle, CGM_LIVE, &live_bytes) == 0);
    if (live_bytes == expected_bytes && current_bytes >= live_bytes)
        return;
    fprintf(stderr, "live is %" PRIu64 " and current %" PRIu64 ", but the model has %" PRIu64 "\n",
            live_bytes, current_bytes, expected_bytes);
    abort();
}
