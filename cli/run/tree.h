/*
 * tree.h: this process's descendants, kept up to date at little cost.
 *
 * We are a subreaper, so a descendant stays one. A stranger never becomes one, so it is read
 * once at most. A descendant that has used no processor time cannot have grown or forked, so an
 * idle tree costs one reading of a clock for each process.
 */
#ifndef CLI_RUN_TREE_H
#define CLI_RUN_TREE_H

#include "cli/common/proc.h"

enum kinship {
    KINSHIP_UNKNOWN,
    KINSHIP_STRANGER,
    KINSHIP_DESCENDANT,
    KINSHIP_ENDED
};

struct process {
    struct proc_entry entry;
    enum kinship kinship;
    struct proc_stat stat;
    cgm_member member; /* Zeros if it is not on our ledger. */

    /* The rest is for descendants. */
    struct proc_status status;
    uint64_t cpu_ns;
    bool has_children;
    bool has_forks; /* Children that may still share its pages. */
    bool is_killed; /* Set by the killer. The loop below skips it from then on. */
    bool was_refused;
    uint32_t history; /* Its place in history.c, counted from 1. */

    uint64_t score;           /* The killer's. */
    uint64_t settled_bytes;   /* greed.c's: the size from which its growth counts. */
    uint64_t asked_ms;        /* Likewise: when its request came. */
    bool is_braked;           /* Paused by brake.c, and not by the pacer. */
    bool is_opaque;           /* The kernel keeps its exact figures and its descriptors from us. */
    uint64_t open_file_bytes; /* Written by memory_files.c. */

    /* Written by sampler.c. */
    struct sample {
        bool is_known;
        bool was_forked;
        bool is_growing;
        bool is_bolting; /* When it last ran, it grew fast, and not through our malloc. */
        uint64_t cpu_ns;
        bool is_borrowed;          /* It shows its parent's memory, between vfork and exec. */
        struct proc_status status; /* These three are as the last sample saw them. */
        uint64_t fault_count;
        cgm_member member;

        /* From the last measurement. */
        int64_t drift_bytes;   /* What the cheap count of anonymous memory missed. */
        uint64_t others_bytes; /* Of that memory, the part that is not its to pay for. */
        uint64_t others_swap_bytes;
        uint64_t exact_bytes;       /* Its own part, while the measurement is new. */
        uint64_t common_bytes;      /* Anonymous memory that it may share with relatives. */
        uint64_t common_part_bytes; /* Its part of that. */
        uint64_t inherited_bytes;   /* The most that it shares beyond its own descendants. */
        uint64_t shared_bytes;      /* Its part of shared memory, but for open memory files. */
        uint64_t mapped_file_bytes; /* Its part of what is mapped of those. */
        uint64_t shared_swap_bytes; /* Whole. */

        uint64_t total_bytes;
        uint64_t late_bytes; /* Left out of that, as it came just after the measurement. */
        uint64_t peak_bytes;
        uint64_t file_bytes;     /* The most seen. */
        uint64_t promised_bytes; /* Allocated, but not touched yet. */
        uint64_t promised_ms;    /* When that last rose. */
        uint64_t grown_ms;       /* When it last had a page fault. */
    } sample;

    /* Written by pacer.c and its helpers. */
    struct pace {
        bool is_paused;
        bool has_pipe;   /* It is paused, or has had a paused descendant. */
        bool may_follow; /* A descendant has been continued, whose stop it may yet imitate. */
        int pipe[2];
        uint64_t size_bytes;
        uint64_t touched_bytes;
        uint64_t awaited_bytes; /* What it is waiting for in malloc. */
        uint64_t largest_bytes;
        uint64_t allowed_bytes; /* It is not paused up to this size. */
        uint64_t busy_ms;       /* When it last worked, or was resumed. */
        uint64_t busy_cpu_ns;
        bool is_running;
        bool had_company;
        bool is_launcher; /* Paused for the crowd of held jobs below it. */
        size_t held_below_count;
        uint64_t ran_ms; /* When its threads last used any time. */
        uint64_t ran_cpu_ns;
    } pace;
};

#define FOR_EACH_DESCENDANT(each)                                                                  \
    for (struct process * (each) = tree_next(NULL); (each) != NULL; (each) = tree_next(each))

/* Comes before the command starts. `on_end` is called once for each descendant that has ended. */
void tree_init(void (*on_end)(struct process *));

void tree_disown(pid_t pid); /* A new child of ours that is no part of the job. */

/* In the child of a fork, which goes on watching after its parent has ended. */
void tree_follow_orphans(void);

bool tree_has_run(void); /* Since the last update but one. Cheap. */

/*
 * Reads the processes that have run, or all of them. Returns false if nothing can have changed.
 * Ends the life of every struct process pointer.
 */
bool tree_update(bool reads_all);

struct process *tree_next(struct process *previous);        /* By pid. */
struct process *tree_find(pid_t pid);                       /* Of any kinship, or NULL. */
struct process *tree_parent(const struct process *process); /* Likewise. */

/* The nearest ancestor that supervises a group: this process, another `run`, or NULL. */
struct process *tree_supervisor(const struct process *process);

/* Whether another run, which is our descendant, samples and kills it in our place. */
bool tree_is_in_nested_run(const struct process *process);

/* A limit bounds both what it holds and what it is charged. This is the greater. */
uint64_t tree_size_of(const struct process *process);

/* As kill, but never hits another process with the same pid. False if nothing was sent. */
bool tree_signal(const struct process *process, int number);

#endif
