/*
 * cgmalloc.h: memory budgets for the tenants of a program.
 *
 * Every object belongs to a group. Groups form a tree, and an allocation is
 * refused if it would take its group or an ancestor past that group's max.
 *
 * Any thread may make any call; none may be made from a signal handler. A call
 * that fails returns 0 (handles), NULL or -1, sets errno and changes nothing.
 * A stale or invented handle gives ENOENT; an unknown key or flag, EINVAL.
 *
 * SPDX-License-Identifier: MIT
 */
#ifndef CGMALLOC_H
#define CGMALLOC_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define CGM_VERSION "0.3.0"

#define CGM_UNLIMITED UINT64_MAX
#define CGM_NAME_MAX 79  /* Bytes in a group's or a cache's name. */
#define CGM_DEPTH_MAX 32 /* Levels below the root. */

typedef uint64_t cgm_group; /* Never reused, and nothing to close. 0 is no group. */
typedef uint64_t cgm_scope; /* Opaque. 0 is failure. */

/* ---- The tree ---- */

#define CGM_PERSIST 0x1U /* On a shared ledger, outlive the last process that uses the group. */
#define CGM_TENANT 0x2U  /* CGM_INHERIT is 0, and setting CGM_MAX sets CGM_FOOTPRINT_MAX too. */

cgm_group cgm_root(void);
cgm_group cgm_home(void); /* The group this process started in. */

/*
 * A name is UTF-8 without '/' or control characters, and is not "", "." or "..".
 * NULL asks for a generated one. Errors: EINVAL (malformed name), ENAMETOOLONG,
 * EEXIST, EMLINK (deeper than CGM_DEPTH_MAX), ENOSPC (ledger full), ENOMEM.
 */
cgm_group cgm_create(cgm_group parent, const char *name, unsigned flags);
int cgm_persist(cgm_group group); /* As if it had been created with CGM_PERSIST. */

/* Follows a path such as "a/b" or "../c". A leading '/' starts at the root. */
cgm_group cgm_find(cgm_group from, const char *path);

/*
 * Frees no object: objects, threads and scopes pass to the nearest surviving
 * ancestor. EBUSY if the group has children or is the root or a process's home.
 */
int cgm_remove(cgm_group group);

/* The same, but EBUSY too while any process uses it, so that no thread loses its limits. */
int cgm_remove_unused(cgm_group group);

/*
 * Removes a whole subtree. Its objects pass on as above, but its threads are refused
 * every allocation until they leave. EBUSY if it holds the root or a process's home.
 */
int cgm_kill(cgm_group group);

cgm_group cgm_parent(cgm_group group); /* ESRCH for the root. */

/*
 * The oldest child created after `previous`, which is 0 to begin and may have
 * been removed since. ECHILD after the last.
 */
cgm_group cgm_next_child(cgm_group parent, cgm_group previous);

/* These two return the full length, as snprintf does. The root is "" and "/". */
ssize_t cgm_name(cgm_group group, char *text, size_t size);
ssize_t cgm_path(cgm_group group, char *text, size_t size);

/* ---- Who pays for this thread's malloc ---- */

cgm_scope cgm_enter(cgm_group group); /* Until the matching cgm_leave. Nests. */
cgm_scope cgm_enter_nofail(void);     /* Until cgm_leave, this thread may use any overdraft. */
void cgm_leave(cgm_scope scope);      /* Once per scope. Cannot fail; does nothing for 0. */
int cgm_switch(cgm_group group);      /* Unpaired, for coroutine schedulers. */
cgm_group cgm_self(void);

/* ---- Settings and figures ---- */

typedef enum cgm_key {
    CGM_MIN = 1,     /* Bytes that reclaim never takes. */
    CGM_LOW = 2,     /* Bytes that reclaim takes last. */
    CGM_HIGH = 3,    /* Above it: an event, reclaim and a delay, but no refusal. */
    CGM_MAX = 4,     /* The budget. */
    CGM_CURRENT = 5, /* Read-only. Live bytes, plus what threads have prepaid. */
    CGM_LIVE = 6,    /* Read-only. Current less what this process has prepaid. Slower. */
    CGM_PEAK = 7,    /* The highest current. Setting any value resets it. */
    CGM_RESERVE = 8, /* The last bytes under max, withheld until a refusal opens them. */

    CGM_AT_MAX = 9,                /* A cgm_at_max. */
    CGM_THROTTLE = 10,             /* 1: take the delay for this group's high inside malloc. */
    CGM_RECURSIVE_PROTECTION = 11, /* 1: memory_recursiveprot, for this subtree. */
    CGM_OOM_GROUP = 12,            /* 1: a supervisor kills all processes, not the largest. */
    CGM_PERSISTENT = 13,           /* Read-only. 1 if created with CGM_PERSIST. */
    CGM_EXPLICIT = 14,             /* Read-only. The part of live that came from cgm_charge. */

    /*
     * Memory that a supervisor saw outside the allocator; never part of current.
     * Setting it replaces this process's report for the group, which ends with
     * the process. Getting it sums all reports in the subtree.
     */
    CGM_UNMANAGED = 15,

    CGM_FOOTPRINT = 16,     /* Read-only. The allocator's memory that the subtree keeps in use. */
    CGM_FOOTPRINT_MAX = 17, /* A limit on the footprint. */
    CGM_OVERDRAFT = 18,     /* How far past either limit a charge that must not fail may go. */
    CGM_INHERIT = 19,       /* 0: threads that start in the subtree begin outside it. */
    CGM_FAIL_NTH = 20,      /* Refuse the subtree's Nth allocation from now, once. Counts down. */

    CGM_TOTAL_PEAK = 24, /* The highest total that supervisors saw. Setting raises it; 0 resets. */
    CGM_TOTAL = 25,      /* Read-only. All that supervisors see held; if none, CGM_FOOTPRINT. */
    CGM_CLAIMED = 26,    /* Read-only and opaque. It moves as heaps grow: see cgm_total. */

    /* Read-only counts for the subtree. */
    CGM_EVENTS_LOW = 32,
    CGM_EVENTS_HIGH = 33,
    CGM_EVENTS_MAX = 34,
    CGM_EVENTS_OOM = 35, /* Allocations refused by a limit. */
    CGM_EVENTS_OOM_KILL = 36,
    CGM_EVENTS_OOM_GROUP_KILL = 37,

    /* The same, for the group alone. */
    CGM_LOCAL_EVENTS_LOW = 64,
    CGM_LOCAL_EVENTS_HIGH = 65,
    CGM_LOCAL_EVENTS_MAX = 66,
    CGM_LOCAL_EVENTS_OOM = 67,
    CGM_LOCAL_EVENTS_OOM_KILL = 68,
    CGM_LOCAL_EVENTS_OOM_GROUP_KILL = 69
} cgm_key;

/* What happens to an allocation that still does not fit after shrinkers and hooks. */
typedef enum cgm_at_max {
    CGM_AT_MAX_REFUSE = 0,
    CGM_AT_MAX_ABORT = 1,   /* Print the tree to stderr and abort. */
    CGM_AT_MAX_COUNT = 2,   /* Count a max event and allow it. No shrinker or hook runs. */
    CGM_AT_MAX_OVERDRAW = 3 /* Allow it within CGM_OVERDRAFT. See cgm_is_over. */
} cgm_at_max;

int cgm_set(cgm_group group, cgm_key key, uint64_t value); /* EPERM for a read-only key. */
int cgm_get(cgm_group group, cgm_key key, uint64_t *value);

/* 1 if the group or an ancestor is past its max or its footprint max, else 0. Cheap. */
int cgm_is_over(cgm_group group);

/*
 * The same through cgroup v2's files: cgm_write(group, "memory.max", "64M").
 * Errors: ENOTSUP (unknown file), EPERM (cannot be written, or read), EINVAL and
 * ERANGE (malformed value). cgm_read returns the full length, as snprintf does.
 */
int cgm_write(cgm_group group, const char *file, const char *text);
ssize_t cgm_read(cgm_group group, const char *file, char *text, size_t size);

typedef enum cgm_export_format {
    CGM_EXPORT_JSON = 1,      /* As `cgmalloc ls --json`. */
    CGM_EXPORT_PROMETHEUS = 2 /* As `cgmalloc metrics`. */
} cgm_export_format;

/* The group and `depth` levels below it, or all if that is negative. Returns as snprintf does. */
ssize_t cgm_export(cgm_group group, cgm_export_format format, int depth, char *text, size_t size);

/* "512M", "1.5 GiB", "80%" or "max". EINVAL if malformed, ERANGE if too large. */
int cgm_parse_size(const char *text, uint64_t *bytes);

/* ---- Objects ---- */

/* As malloc, calloc and aligned_alloc, charged to `group`. Released by free(). */
void *cgm_malloc(cgm_group group, size_t size);
void *cgm_calloc(cgm_group group, size_t count, size_t size);
void *cgm_aligned_alloc(cgm_group group, size_t alignment, size_t size);

/* Our realloc, free and malloc_usable_size, for a process whose malloc is not ours. */
void *cgm_realloc(void *object, size_t size);
void cgm_free(void *object);
size_t cgm_usable_size(const void *object);

cgm_group cgm_owner(const void *object); /* EINVAL if the object is not ours. */

/* Charges only the groups below the common ancestor. ENOMEM if one of them refuses. */
int cgm_transfer(void *object, cgm_group to);

/*
 * For memory that is not ours, such as mappings and device buffers. cgm_uncharge
 * gives ERANGE for more than this process charged to this group, and accepts a
 * removed group's handle until those charges are gone.
 */
int cgm_charge(cgm_group group, size_t bytes);
int cgm_uncharge(cgm_group group, size_t bytes);

typedef enum cgm_refusal {
    CGM_REFUSED_NOTHING = 0,
    CGM_REFUSED_BY_MAX = 1,      /* A group's max or its reserve, by live bytes or by the total. */
    CGM_REFUSED_BY_RESIDENT = 2, /* CGM_RESIDENT_MAX. */
    CGM_REFUSED_BY_OS = 3,
    CGM_REFUSED_BY_SIZE = 4,      /* The size overflows, or is above PTRDIFF_MAX. */
    CGM_REFUSED_BY_FOOTPRINT = 5, /* A group's CGM_FOOTPRINT_MAX. */
    CGM_REFUSED_BY_KILL = 6,      /* The thread is in a group that cgm_kill removed. */
    CGM_REFUSED_BY_FAIL_NTH = 7,  /* A group's CGM_FAIL_NTH. */
    CGM_REFUSED_BY_CONTAINER = 8  /* The kernel's cgroup, in a process that was given a budget. */
} cgm_refusal;

/* Why this thread last got ENOMEM. `group`, unless NULL, gets the group that refused, or 0. */
cgm_refusal cgm_last_refusal(cgm_group *group);

/* ---- For language runtimes, whether or not malloc is ours ---- */

#define CGM_ALLOC_ZERO 0x1U

/* Charged to this thread's group. `alignment` is a power of two, or 0 for malloc's. */
void *cgm_alloc(size_t size, size_t alignment, unsigned flags);

/*
 * As realloc, with the alignment that the object was allocated with. An object that has to grow
 * passes to this thread's group, and a size of 0 does not free it.
 */
void *cgm_resize(void *object, size_t size, size_t alignment);

/* Serves whatever the quick calls do not. `release` also gets pointers that are not ours. */
typedef struct cgm_fallback cgm_fallback;
struct cgm_fallback {
    void *(*allocate)(const cgm_fallback *fallback, size_t size);
    void (*release)(const cgm_fallback *fallback, void *object);
};

/*
 * Short cuts for an interpreter's small objects. They serve this thread while `*clock` keeps its
 * value, which must change when the thread is due in another group. NULL ends that.
 */
void cgm_quick_begin(const uint64_t *clock);
void *cgm_quick_alloc(const cgm_fallback *fallback, size_t size);
void cgm_quick_free(const cgm_fallback *fallback, void *object);

cgm_scope cgm_enter_strict(void);   /* Until cgm_leave, groups that overdraw refuse this thread. */
uint64_t cgm_overdraft_count(void); /* This thread's allocations that used an overdraft. */

/* ---- Object caches ---- */

typedef uint64_t cgm_cache; /* Never reused. 0 is no cache. */
typedef void cgm_construct_fn(void *object, void *arg);

/* Align to the cache line, halved while the object fits in half. */
#define CGM_CACHE_HWALIGN 0x1U

/*
 * `construct` may be NULL. It runs once per slot, not per allocation, so free
 * objects in their constructed state. `alignment` is a power of two, or 0.
 */
cgm_cache cgm_cache_create(const char *name, size_t size, size_t alignment,
                           cgm_construct_fn *construct, void *arg, unsigned flags);
int cgm_cache_destroy(cgm_cache cache); /* EBUSY while it has objects. */

/* Charged to this thread's group. Released by free(). */
void *cgm_cache_alloc(cgm_cache cache);
int cgm_cache_alloc_bulk(cgm_cache cache, size_t count, void **objects); /* All or nothing. */
void cgm_free_bulk(size_t count, void **objects);

/* Caches and size classes in the format of /proc/slabinfo. Returns as snprintf does. */
ssize_t cgm_slabinfo(char *text, size_t size);

/* ---- Pressure ---- */

/* Asked to free about `bytes` of the memory that `group` owns. */
typedef void cgm_shrink_fn(cgm_group group, size_t bytes, void *arg);

#define CGM_SHRINK_DIRECT 0x1U /* Also run inside an allocation that would be refused. */

/* Once removal returns, the shrinker is running in no other thread. ESRCH if never added. */
int cgm_add_shrinker(cgm_group group, cgm_shrink_fn *shrink, void *arg, unsigned flags);
int cgm_remove_shrinker(cgm_group group, cgm_shrink_fn *shrink, void *arg);

/* Runs inside an allocation of `bytes` that `group` would refuse. Non-zero asks for a retry. */
typedef int cgm_max_fn(cgm_group group, size_t bytes, void *arg);

int cgm_add_max_hook(cgm_group group, cgm_max_fn *hook, void *arg, unsigned flags);
int cgm_remove_max_hook(cgm_group group, cgm_max_fn *hook, void *arg);

/* Runs the subtree's shrinkers until `bytes` are uncharged. EAGAIN if they fall short. */
int cgm_reclaim(cgm_group group, uint64_t bytes);

#define CGM_CHECKPOINT_NOWAIT 0x1U /* Do not sleep: the caller will take the delay. */

/*
 * A safe point: reclaims from the groups this thread has pushed over high, then
 * sleeps if they are still over. Returns the delay in milliseconds.
 */
int cgm_checkpoint(unsigned flags);

/*
 * A non-blocking descriptor that becomes readable when the subtree's event counts
 * may have changed. Read it empty with a buffer of 64 bytes or more, then read
 * the counts. Release it with cgm_unwatch, not close.
 */
int cgm_watch(cgm_group group, unsigned flags);
int cgm_unwatch(int descriptor);

/* For supervisors: counts one event, named by its CGM_EVENTS_ key. */
int cgm_record_event(cgm_group group, cgm_key event);

/* For supervisors: counts the last `microseconds` as lost, in memory.pressure. */
int cgm_record_stall(cgm_group group, uint64_t microseconds);

/* ---- Supervisors, on a shared ledger ---- */

/* The state of an allocation that a process's home, or a group above it, has no room for. */
typedef enum cgm_request {
    CGM_REQUEST_NONE = 0,
    CGM_REQUEST_ASKED = 1,   /* The process waits a moment for its supervisor's answer. */
    CGM_REQUEST_WAITING = 2, /* It keeps trying, until there is room or it is refused. */
    CGM_REQUEST_REFUSED = 3,
    CGM_REQUEST_SAMPLED = 4 /* Only an answer, to `wants_sample`. */
} cgm_request;

#define CGM_SUPERVISOR_WORDS 20

/* A process on the ledger. The sizes are bytes, read one after another while they change. */
typedef struct cgm_member {
    uint64_t id; /* For cgm_answer. */
    pid_t pid;
    uint32_t pid_namespace; /* The inode of its /proc/self/ns/pid, or 0 if that is unknown. */
    cgm_group home;
    uint64_t charged;        /* What it is billed for, in any group. */
    uint64_t peak;           /* The highest that `charged` has been. */
    uint64_t explicit_bytes; /* The part of `charged` that came from cgm_charge. */
    uint64_t objects;        /* Its objects and stocks, with those that it inherited by fork. */
    uint64_t held;           /* Its CGM_RESIDENT. */
    uint64_t request_bytes;
    cgm_request request;

    /* What it last gave to cgm_supervise, if that was for a group in the subtree. */
    unsigned flags;
    cgm_group supervised;
    uint64_t reported_managed;
    uint64_t reported_unmanaged;

    /* From its last cgm_report. */
    uint64_t reported_words[CGM_SUPERVISOR_WORDS];
    uint64_t report_count;

    int wants_sample;          /* It waits for a new total, to see whether `request_bytes` fit. */
    cgm_refusal request_limit; /* Of `request`: CGM_REFUSED_BY_MAX or CGM_REFUSED_BY_CONTAINER. */
} cgm_member;

/*
 * The next process whose home is in the subtree, or that reports on part of it. `*cursor` is 0 to
 * begin, and `size` is sizeof(cgm_member). ESRCH after the last.
 */
int cgm_next_member(cgm_group group, unsigned *cursor, cgm_member *member, size_t size);

#define CGM_SUPERVISE_PACE 0x1U   /* The supervisor may answer CGM_REQUEST_WAITING. */
#define CGM_SUPERVISE_CHARGE 0x2U /* `unmanaged` is also charged, whatever the limits. */

/*
 * Makes this process the supervisor of one group, and reports the resident memory that it sees
 * there. `unmanaged` goes to CGM_UNMANAGED.
 */
int cgm_supervise(cgm_group group, uint64_t managed, uint64_t unmanaged, unsigned flags);

/* The parts of what a supervisor sees, for memory.stat. */
typedef struct cgm_sample {
    uint64_t anon, shmem, pagetables, swap;
    uint64_t words[CGM_SUPERVISOR_WORDS]; /* For other supervisors. The library only keeps them. */
} cgm_sample;

/* Follows cgm_supervise. From then on, members that want a sample send this process SIGCHLD. */
int cgm_report(const cgm_sample *sample, size_t size);

/* What all supervisors together see in a group. */
typedef struct cgm_total {
    uint64_t bytes;
    uint64_t promised;   /* What may have to be added, such as untouched allocations. */
    uint64_t claimed;    /* The group's CGM_CLAIMED, read before the sample began. */
    uint64_t heap_count; /* How many processes share the room for their free memory. */
} cgm_total;

/* For the next five seconds, holds supervised members' malloc to this total. */
int cgm_set_total(cgm_group group, const cgm_total *total, size_t size);

/* Answers a request that is asked or waiting, or a wish for a sample. ESRCH if there is none. */
int cgm_answer(uint64_t member, cgm_request answer);

/* ---- The process ---- */

typedef enum cgm_process_key {
    CGM_RESIDENT = 128,        /* Read-only. Slabs, spans, caches and metadata that we hold. */
    CGM_RESIDENT_MAX = 129,    /* A ceiling on CGM_RESIDENT. */
    CGM_MAPPED = 130,          /* Read-only. Address space for objects and metadata. */
    CGM_SLAB_BYTES = 131,      /* Read-only. Slabs in use. */
    CGM_LARGE_BYTES = 132,     /* Read-only. Objects too large for slabs. */
    CGM_MEMBARRIER = 133,      /* 1 while we use membarrier. Set 0 to never call it again. */
    CGM_COUNTER_UPDATES = 134, /* Read-only. Updates of shared counters by this process. */
    CGM_READS_REAP = 135,      /* Set 0, and this thread's reads do not look for dead processes. */

    /* Read-only, from the kernel's cgroup. ENOENT if there is one, but its files are hidden. */
    CGM_CONTAINER_MAX = 136,
    CGM_CONTAINER_KILLS = 137 /* How many processes the kernel has killed there. */
} cgm_process_key;

int cgm_process_set(cgm_process_key key, uint64_t value);
int cgm_process_get(cgm_process_key key, uint64_t *value);

/*
 * Samples allocations from now on, into a new file in the folder `dir`, for `cgmalloc profile` and
 * memory.allocinfo. An interval of 0 means 512 KiB, and 1 every object. EBUSY if it has started.
 */
int cgm_profile_start(const char *dir, uint64_t interval_bytes);

/* A frame of an interpreter or another runtime. The text is copied. */
typedef struct cgm_frame {
    const char *function;
    const char *file;
    int line;
    const void *stack_mark; /* A variable of the native function that runs this frame. */
} cgm_frame;

typedef int cgm_add_frame_fn(void *stack, const cgm_frame *frame);

#define CGM_HIDDEN_MAX 4

typedef struct cgm_runtime {
    /*
     * Adds this thread's frames, from the innermost, until `add` returns 0. It runs inside malloc,
     * so it must not allocate, free, take a lock or call this library.
     */
    void (*list_frames)(cgm_add_frame_fn *add, void *stack);
    const void *hidden[CGM_HIDDEN_MAX]; /* An address in each file whose frames those replace. */
} cgm_runtime;

/* Puts a runtime's frames in profiles, until a call with NULL. EBUSY if there is another. */
int cgm_profile_runtime(const cgm_runtime *runtime);

/*
 * For a runtime with a heap of its own. It takes each object's size, plus 1, from a countdown, and
 * gets the object that makes that negative from here. That one is sampled, and stands for the rest.
 * Every call sets the countdown anew. A size of 0 does only that.
 */
void *cgm_profile_stand_in(size_t size, int64_t *countdown);

int cgm_is_malloc(void);           /* 1 if malloc in this process is ours, else 0. */
const char *cgm_ledger_path(void); /* The shared ledger, or NULL if ours is private. */
const char *cgm_version(void);

/*
 * For monitors: replaces this process's private ledger with a copy of the one in a file, which is
 * only read and need not be trusted. No other thread may be in the library. EBUSY if the process
 * is on a shared ledger or has used a group; EBADMSG if the file is not a sound ledger.
 */
int cgm_view_ledger(const char *path);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
