/*
 * model.h: what the accounting should say, in the plainest way.
 *
 * No stocks, no batches, no slots: a group is a parent, a limit and a sum.
 * Threads may call model_add and model_subtract at once; the rest is for one
 * thread, while the others are at rest.
 */
#ifndef TESTS_MODEL_MODEL_H
#define TESTS_MODEL_MODEL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cgmalloc.h>

struct model_group {
    cgm_group handle;
    struct model_group *parent; /* NULL at the top of the modelled tree. */
    unsigned child_count;
    bool removed;
    bool killed; /* A thread in it is refused. */
    uint64_t max_bytes;
    uint64_t overdraft_bytes;
    bool overdraws;
    uint64_t footprint_max_bytes;
    bool ever_had_footprint_max;
    bool may_be_past_footprint_max;
    uint64_t reserve_bytes;
    bool reserve_is_open;
    uint64_t explicit_bytes;     /* This group's own. */
    _Atomic uint64_t live_bytes; /* With descendants. */
};

/* These make the real call too, which must succeed. */
void model_create(struct model_group *group, struct model_group *parent);
void model_remove(struct model_group *group);
void model_kill(struct model_group *top, struct model_group *groups, size_t count);
void model_set_max(struct model_group *group, uint64_t max_bytes);
void model_set_reserve(struct model_group *group, uint64_t reserve_bytes);
void model_set_overdraft(struct model_group *group, uint64_t bytes, bool overdraws);

/* Which pages a group needs is the allocator's business, so the limit is set from the real figure.
 */
void model_leave_footprint_room(struct model_group *group, uint64_t room_bytes);

/* Whether this thread is in a no-fail scope. */
extern bool model_is_nofail;

/* Closes the reserve if usage is low enough. Call it whenever usage or a setting has changed. */
void model_settle_reserve(struct model_group *group);

/* The group itself, or the nearest ancestor that has not been removed. */
struct model_group *model_survivor(struct model_group *group);
struct model_group *model_common_ancestor(struct model_group *a, struct model_group *b);

/* The most that `group` can be charged, counting the limits below `stop`, which may be NULL. */
uint64_t model_room(const struct model_group *group, const struct model_group *stop);

/*
 * Opens the reserve of `refuser`. Returns false unless that is one of the groups
 * from `group` up to below `stop`, and has no room for `bytes`.
 */
bool model_refuse(struct model_group *group, const struct model_group *stop, uint64_t bytes,
                  cgm_group refuser);

/* Whether `refuser` is `group` or an ancestor, and has a footprint limit. */
bool model_limits_footprint(const struct model_group *group, cgm_group refuser);

/* Returns false if that took a group past its max. The bytes are added all the same. */
bool model_add(struct model_group *group, uint64_t bytes);
void model_subtract(struct model_group *group, uint64_t bytes);

/* Aborts unless the real group agrees with the model. */
void model_check(const struct model_group *group);

#endif
