/*
 * tree.h: this process's descendants, kept up to date at little cost.
 *
 * We are a subreaper, so a descendant stays one. A stranger never becomes one, so it is read
 * once. A descendant that has used no processor time cannot have grown or forked, so an idle
 * tree costs one reading of a clock for each process.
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

    /* Written by sampler.c. */
    struct sample {
        bool is_known;
        bool was_forked;
        uint64_t shared_bytes;
        uint64_t data_file_bytes;  /* The most seen. */
        uint64_t high_water_bytes; /* The kernel's, when last seen. */
        uint64_t others_bytes;     /* Of its resident pages, the share of other processes. */
        uint64_t void_bytes;       /* Of its resident pages, those that count for nobody. */
        uint64_t resident_bytes;   /* What remains. */
        uint64_t counted_bytes;    /* The same, less the free memory in our heap. */
        uint64_t unmanaged_bytes;  /* The part of that for which malloc has not charged. */
        uint64_t peak_bytes;
        bool is_growing;
    } sample;

    /* Written by pacer.c. */
    struct pace {
        bool is_paused;
        bool has_pipe; /* It is paused, or has had a paused descendant. */
        int pipe[2];
        uint64_t size_bytes;
        uint64_t touched_bytes;
        uint64_t awaited_bytes; /* What it is waiting for in malloc. */
        uint64_t largest_bytes;
        uint64_t allowed_bytes; /* It is not paused up to this size. */
        uint64_t busy_ms;       /* When it last worked, or was resumed. */
        uint64_t busy_cpu_ns;
        bool is_running;
        uint64_t ran_ms; /* When its threads last used any time. */
        uint64_t ran_cpu_ns;
    } pace;
};

#define FOR_EACH_DESCENDANT(each)                                                                  \
    for (struct process * (each) = tree_next(NULL); (each) != NULL; (each) = tree_next(each))

/* Comes before the command starts. `on_end` is called once for each descendant that has ended. */
void tree_init(void (*on_end)(struct process *));

/*
 * Reads the processes that have run, or all of them. Returns false if there were none.
 * Ends the life of every struct process pointer.
 */
bool tree_update(bool reads_all);

struct process *tree_next(struct process *previous);        /* By pid. */
struct process *tree_find(pid_t pid);                       /* Of any kinship, or NULL. */
struct process *tree_parent(const struct process *process); /* Likewise. */

/* The nearest ancestor that supervises a group: this process, another `run`, or NULL. */
struct process *tree_supervisor(const struct process *process);

/* As kill, but never hits another process with the same pid. False if nothing was sent. */
bool tree_signal(const struct process *process, int number);

#endif
