/*
 * jvm.h: what a JVM's heap has held, and what heap it would take under another budget.
 *
 * A JVM fills as much of its heap as it likes with garbage, and sizes that heap from the budget, so
 * its total says little. HotSpot publishes its heap's figures in a file, for jstat, and we read
 * that.
 */
#ifndef CLI_RUN_JVM_H
#define CLI_RUN_JVM_H

#include "cli/common/proc.h"

/* How it chooses its heap. The greater of each field covers several JVMs. */
struct jvm_habits {
    uint64_t fixed_bytes;   /* A heap that it has whatever the budget. */
    uint64_t percent;       /* Of the budget, or 0 if the heap is fixed. */
    uint64_t thrifty_bytes; /* What it would fill, given room, with the serial collector. */
    uint64_t lavish_bytes;  /* The same with any other. */
};

struct jvm {
    int descriptor; /* Of its counters, which we can then still read when it has ended. Or -1. */
    bool has_figures;
    bool is_serial;
    bool picks_collector; /* By the budget. */
    bool has_giant_array; /* Of more than two thirds of its heap. */
    bool sizes_direct;    /* An option bounds its direct buffers. */
    uint64_t percent;
    uint64_t first_heap_bytes;
    uint64_t max_heap_bytes;
    uint64_t collections;
    uint64_t old_bytes;
    uint64_t last_used_bytes;

    /* The most seen. */
    uint64_t used_bytes;
    uint64_t touched_bytes; /* Of the heap. */
    uint64_t direct_bytes;  /* What may have been direct buffers. */
    uint64_t eden_bytes;
    uint64_t array_bytes; /* No array was larger. */
    uint64_t kept_bytes;  /* What has survived a collection, and may be garbage by now. */
    uint64_t freed_bytes; /* Of that, at once. */
    uint64_t old_room_bytes;
};

/* `maps` is the process's. False if it shows no counters, or none yet. */
bool jvm_open(struct jvm *jvm, pid_t pid, const char *maps);
void jvm_read(struct jvm *jvm);
void jvm_close(struct jvm *jvm);

/* What it has touched of its heap, or 0 if we cannot find that. */
uint64_t jvm_resident_heap(const char *smaps);

/* From one sample. `malloc_bytes` is 0 if it does not use our malloc. */
void jvm_note_memory(struct jvm *jvm, uint64_t heap_bytes, uint64_t other_bytes,
                     uint64_t malloc_bytes);

/* The smallest budget that gives it the heap that it needs. `peak_bytes` is its highest total. */
uint64_t jvm_least_budget(const struct jvm *jvm, uint64_t peak_bytes);

/* Its old objects may be mostly garbage, which the serial collector would have shown. */
bool jvm_hides_garbage(const struct jvm *jvm);

/* Without `is_hinted`, it never learns the budget. */
void jvm_add_habits(struct jvm_habits *habits, const struct jvm *jvm, bool is_hinted);
uint64_t jvm_heap_filled(const struct jvm_habits *habits, uint64_t budget_bytes);

#endif
