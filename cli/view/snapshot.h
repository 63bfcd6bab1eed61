/*
 * snapshot.h: a copy of a subtree's figures, for ls, top and metrics.
 *
 * Groups are read one after another while they change, so a parent's figures need not be
 * the sum of its children's. Groups that go during the walk are left out.
 */
#ifndef CLI_VIEW_SNAPSHOT_H
#define CLI_VIEW_SNAPSHOT_H

#include <cgmalloc.h>
#include <stdbool.h>

enum figure {
    FIGURE_CURRENT,
    FIGURE_PEAK,
    FIGURE_UNMANAGED,
    FIGURE_TOTAL_PEAK,
    FIGURE_MIN,
    FIGURE_LOW,
    FIGURE_HIGH,
    FIGURE_MAX,
    FIGURE_RESERVE,
    FIGURE_FOOTPRINT,
    FIGURE_FOOTPRINT_MAX,
    FIGURE_OVERDRAFT,
    FIGURE_END
};

enum event {
    EVENT_LOW,
    EVENT_HIGH,
    EVENT_MAX,
    EVENT_OOM,
    EVENT_KILL,
    EVENT_GROUP_KILL,
    EVENT_END
};

struct field {
    cgm_key key;
    const char *name;
    const char *meaning;
};

extern const struct field figure_fields[FIGURE_END];
extern const struct field event_fields[EVENT_END];

struct row {
    cgm_group group;
    char *path;
    const char *name; /* The end of path. */
    int depth;        /* Below the snapshot's first row. */
    uint64_t bytes[FIGURE_END];
    uint64_t events[EVENT_END];
    uint64_t tightest_max_bytes; /* Among the group and all its ancestors. */
    size_t unwatched_count;      /* Processes that no run watches. We add their unmanaged memory. */
    bool persistent;
    bool oom_group;
    bool inherit;
    cgm_at_max at_max;
};

/* Each parent comes just before its descendants. */
struct snapshot {
    struct row *rows;
    size_t count;
    size_t capacity;
};

/* Returns NULL with at least one row, or else the reason, with nothing to release. */
const char *snapshot_take(struct snapshot *snapshot, cgm_group top);
void snapshot_release(struct snapshot *snapshot);

#endif
