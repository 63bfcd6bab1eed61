/*
 * obj_cgroup.h: the owner that objects, stocks and scopes name, and this process's own state
 * for each group.
 *
 * An obj_cgroup holds a row on its group. It is released once it is dying and has no bytes,
 * references or scopes, so objects need no reference count: their bytes keep it. Charges pass
 * through a removed group's tombstone to its ancestors, until the owner can be a ward: see heir.h.
 *
 * A group starts with a base obj_cgroup, whose objects lie on shared slabs. It may get a second
 * one, with slabs of its own, which then takes the new objects. The base keeps the older objects,
 * those that are transferred in, and the explicit charges.
 *
 * Below a group with a footprint.max, the second one is at first a guest: it shares the slabs of
 * that group, which pays for them. A guest is retired if its group gets slabs of its own.
 */
#ifndef ACCOUNTING_STOCK_OBJ_CGROUP_H
#define ACCOUNTING_STOCK_OBJ_CGROUP_H

#include "accounting/ledger/page_counter.h"
#include "base/owner.h"

#define OWNERS_MAX (1U << 21)
#define LOCAL_CHUNK_SHIFT 10
#define LOCAL_CHUNK_COUNT (1U << LOCAL_CHUNK_SHIFT)

/* What an obj_cgroup that is not a base has besides. Written under the table lock. */
struct own_slabs {
    owner_id payer;     /* Itself; or in a guest, its host, with a reference. */
    owner_id base;      /* Holds a reference. */
    uint32_t pages_row; /* 0 in a guest. Replaced in the child of a fork. */
    uint32_t fork_pages_row;
    owner_id next_killed;
    bool is_billed_to_host; /* For its records, as a guest that has outlived its group. */

    /* The allocator's. */
    struct arena *_Atomic arena;
    _Atomic size_t credit_bytes; /* Pages that were given back, but are still in the row. */
    _Atomic int32_t ring_count;  /* Its shelves that may have memory to give. */
};

struct obj_cgroup {
    /* Set under the table lock before anyone can name it. */
    cgm_group group;
    owner_id id;
    uint32_t row; /* Replaced in the child of a fork. */

    /* One for each stock and caller, and one until is_killed. The last is dropped under lock. */
    _Atomic uint32_t references;

    /* Scopes that will return here, apart from those that a byte stock is counting. */
    _Atomic int32_t scope_count;

    /* Written under the table lock. The two rows are opened on first use. */
    _Atomic uint32_t explicit_row;
    _Atomic uint32_t unmanaged_row;
    _Atomic bool is_retired; /* So is one whose objects came through fork, on a shared ledger. */
    _Atomic bool is_killed;
    bool has_ward_scopes; /* A scope may return here by way of a ward. */
    bool was_cut_short;   /* A ward whose group cgm_kill removed. */
    owner_id next;        /* Of the same group, or the next free one. */

    /* NULL in a base. It stays with the id, which is then never used for a base. */
    struct own_slabs *slabs;
};

struct mem_cgroup {
    /* Stocks in the subtree that hold a grant; above bit 32, how many were ever opened. */
    _Atomic uint64_t grants;

    owner_id first_owner;       /* Of all that are in use. Under the table lock. */
    _Atomic owner_id owner;     /* For new objects. Written under the table lock. */
    _Atomic int32_t ring_count; /* The allocator's: the sum of those of the subtree's payers. */
};

/* See heir.h. A ward has no row, and keeps the owners that it names by their ward_count. */
struct wardship {
    _Atomic owner_id heir;  /* Written under the table lock. Itself, while that is decided. */
    uint32_t ward_count;    /* Likewise. */
    _Atomic uint64_t bytes; /* With those of its own wards. */
};

/* Each has a tree: see thin_tree.h. A group needs an obj_cgroup before it can have an item. */
enum item_set {
    ALL_SHRINKERS, /* These three are under RANK_CALLBACKS. */
    DIRECT_SHRINKERS,
    MAX_HOOKS,
    OPEN_GRANTS, /* Under RANK_OBJ_CGROUPS. */
    ITEM_SET_COUNT
};

struct branch {
    _Atomic uint32_t item_count;  /* Of the group itself. */
    _Atomic uint32_t group_count; /* Groups in the subtree that have items. Linked unless 0. */

    /* Kept after unlinking, since a walk may be here. */
    _Atomic uint32_t parent;
    _Atomic uint32_t first_child;
    _Atomic uint32_t next_sibling;
    uint32_t previous_sibling;
};

/* What accounting/pressure keeps for a slot. */
struct callback_node {
    struct callback *oldest; /* Even readers need RANK_CALLBACKS. */
    uint32_t next_overdue;   /* These two belong to the list of overdue groups in high.c. */
    bool is_overdue;

    /* Written by any reclaimer. A lost update costs only fairness. */
    _Atomic uint32_t resume_slot; /* Where the last reclaim of this subtree stopped. */
    _Atomic int64_t owed_bytes;   /* Negative if the group gave more than its share. */
};

/* Each kind of record lies apart, so that those that are never written take no memory. */
struct local_chunk {
    /* By slot, for every group that has an obj_cgroup and for its ancestors. */
    struct mem_cgroup memcgs[LOCAL_CHUNK_COUNT];
    struct branch branches[ITEM_SET_COUNT][LOCAL_CHUNK_COUNT];
    struct callback_node nodes[LOCAL_CHUNK_COUNT];

    /* By id. */
    struct obj_cgroup objcgs[LOCAL_CHUNK_COUNT];
    struct wardship wardships[LOCAL_CHUNK_COUNT];
    uint32_t fork_rows[LOCAL_CHUNK_COUNT];
};

/* Published with release under the table lock, and never unmapped. */
INTERNAL struct local_chunk *_Atomic local_chunks[OWNERS_MAX >> LOCAL_CHUNK_SHIFT];

INTERNAL struct owner_counts {     /* Written under the table lock. */
    owner_id last_id;              /* The highest ever given out. */
    _Atomic uint32_t kill_count;   /* An obj_cgroup is killed once it is noticed to be dying. */
    _Atomic uint32_t tenant_count; /* Groups that this process is using. */
} owner_counts;

static inline struct local_chunk *local_chunk(uint32_t id_or_slot)
{
    return load_acquire(&local_chunks[id_or_slot >> LOCAL_CHUNK_SHIFT]);
}

static inline struct obj_cgroup *obj_cgroup_at(owner_id id)
{
    return &local_chunk(id)->objcgs[id % LOCAL_CHUNK_COUNT];
}

static inline struct wardship *wardship_at(owner_id id)
{
    return &local_chunk(id)->wardships[id % LOCAL_CHUNK_COUNT];
}

/* Never NULL for a group that has an obj_cgroup, or for its ancestors. */
static inline struct mem_cgroup *mem_cgroup_at(uint32_t slot)
{
    struct local_chunk *chunk = local_chunk(slot);

    return chunk == NULL ? NULL : &chunk->memcgs[slot % LOCAL_CHUNK_COUNT];
}

/* Changes whenever a grant (see grant.h) opens or closes in the subtree. */
static inline uint64_t grant_history(uint32_t slot)
{
    const struct mem_cgroup *memcg = mem_cgroup_at(slot);

    return memcg == NULL ? 0 : atomic_load(&memcg->grants);
}

static inline uint32_t grants_open(uint64_t history)
{
    return (uint32_t)history;
}

/* Without a reference to the result, it may be a ward by the time that it is used. */
static inline struct obj_cgroup *obj_cgroup_billed(const struct obj_cgroup *objcg)
{
    for (owner_id heir;
         unlikely((heir = load_acquire(&wardship_at(objcg->id)->heir)) != OWNER_NONE) &&
         heir != objcg->id;)
        objcg = obj_cgroup_at(heir);
    return (struct obj_cgroup *)objcg;
}

static inline uint32_t obj_cgroup_slot(const struct obj_cgroup *objcg)
{
    return handle_slot(obj_cgroup_billed(objcg)->group);
}

/* A dying obj_cgroup gets no new objects and no stock, so its last free releases it. */
static inline bool obj_cgroup_is_dying(const struct obj_cgroup *objcg)
{
    return load_relaxed(&objcg->is_retired) || !group_is_live(ledger_group(obj_cgroup_slot(objcg)));
}

/* Whether another obj_cgroup of the same group takes the new objects. */
static inline bool obj_cgroup_is_superseded(const struct obj_cgroup *objcg)
{
    return load_relaxed(&mem_cgroup_at(obj_cgroup_slot(objcg))->owner) != objcg->id;
}

static inline bool obj_cgroup_has_own_slabs(const struct obj_cgroup *objcg)
{
    return objcg->slabs != NULL && objcg->slabs->payer == objcg->id;
}

/* Who pays for the pages of this owner's objects. */
static inline owner_id owner_payer(owner_id owner)
{
    const struct own_slabs *slabs = obj_cgroup_at(owner)->slabs;

    return slabs != NULL ? slabs->payer : OWNER_NONE;
}

static inline struct obj_cgroup *obj_cgroup_base(struct obj_cgroup *objcg)
{
    return objcg->slabs != NULL ? obj_cgroup_at(objcg->slabs->base) : objcg;
}

/* The caller must already keep it alive. If only bytes do, it needs heir_hold to use a row. */
static inline struct obj_cgroup *obj_cgroup_get(struct obj_cgroup *objcg)
{
    add_relaxed(&objcg->references, 1);
    return objcg;
}

void obj_cgroup_put(struct obj_cgroup *objcg);
void obj_cgroup_review(struct obj_cgroup *objcg); /* Releases it, if nothing keeps it. */

FAST_PATH void obj_cgroup_put_at(struct obj_cgroup **objcg)
{
    if (*objcg != NULL)
        obj_cgroup_put(*objcg);
}

/* On a variable that holds a reference or NULL: drops the reference at the end of the block. */
#define AUTO_PUT __attribute__((cleanup(obj_cgroup_put_at)))

/* These give a reference and return 0, or give NULL and return an error number. */
int obj_cgroup_open(cgm_group group, struct obj_cgroup **objcg);
int obj_cgroup_open_survivor(uint32_t slot, struct obj_cgroup **objcg);

/* Likewise, the one with slabs of its own for a live obj_cgroup's group, made if need be. */
int obj_cgroup_open_with_slabs(const struct obj_cgroup *sharer, struct obj_cgroup **objcg);

/* A killed one with slabs of its own, or NULL. The caller gives up its heaps, and the reference. */
struct obj_cgroup *obj_cgroup_take_killed(void);

/* A reference to the one that `group` has already, even if it was removed; or NULL. */
struct obj_cgroup *obj_cgroup_find(cgm_group group);
struct obj_cgroup *obj_cgroup_find_id(owner_id id);

/* As row_open, but a full ledger is reaped and tried again. */
int obj_cgroup_open_row(cgm_group group, enum row_kind kind, uint32_t *row);

/* The base's row for ROW_EXPLICIT or ROW_UNMANAGED. */
int obj_cgroup_extra_row(struct obj_cgroup *objcg, enum row_kind kind, uint32_t *row);

#define SWEEP_STEPS_AT_ADD 4 /* Enough that records are found faster than they are added. */
#define SWEEP_STEPS_AT_READ 256

/* Kills the obj_cgroups of groups that other processes have removed. Looks at that many at most. */
void obj_cgroup_sweep(uint32_t step_count);

/* The first in use after `id`, or NULL. Hold RANK_OBJ_CGROUPS, or be the only thread. */
struct obj_cgroup *obj_cgroup_after(owner_id id);

#define FOR_EACH_OBJ_CGROUP(objcg)                                                                 \
    for (struct obj_cgroup * (objcg) = obj_cgroup_after(OWNER_NONE); (objcg) != NULL;              \
         (objcg) = obj_cgroup_after((objcg)->id))

#endif
