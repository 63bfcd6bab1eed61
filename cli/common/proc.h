/*
 * proc.h: what /proc says about a process. Sizes are the kernel's own totals.
 *
 * Nothing here calls malloc or has more than one descriptor open, so it works under any
 * budget and any `ulimit -n` that lets a program start.
 */
#ifndef CLI_COMMON_PROC_H
#define CLI_COMMON_PROC_H

#include "cli/common/buffer.h"

#include <cgmalloc.h>
#include <stdbool.h>

struct proc_entry {
    pid_t pid;
    uint64_t inode; /* Differs for the next process with this pid. */
};

struct proc_stat {
    pid_t parent_pid;
    pid_t process_group;
    pid_t session;
    uint64_t start_ticks;
    uint64_t fault_count;
    char state;      /* As in ps. */
    bool is_forked;  /* It has not called exec since its fork. */
    bool is_in_exec; /* It has lost its old program, and the new one is not loaded yet. */
    bool is_kernel;
    bool has_threads;
    pid_t thread_id; /* One that is alive. The first can end before the others. */
    char name[16];
};

/* A page that several processes share counts whole in each. On many cores these can be far out. */
struct proc_status {
    uint64_t anonymous_bytes;
    uint64_t shared_bytes;     /* Shared anonymous memory, and mapped files in tmpfs. */
    uint64_t file_bytes;       /* Other mapped files. */
    uint64_t high_water_bytes; /* Of those three together, since exec. */
    uint64_t code_bytes;       /* The part of the files that is the program and its libraries. */
    uint64_t swap_bytes;       /* Of anonymous memory. */
    uint64_t page_table_bytes;
    bool is_lumped;       /* The kernel gives one total, which is in anonymous_bytes. */
    bool is_asked_to_end; /* SIGINT, SIGTERM or the like is pending. */
    pid_t inner_pid;      /* In its own pid namespace. */
};

struct proc_command {
    char text[4096]; /* The words, joined by spaces. A longer line ends with "...". */
};

/* False if /proc is missing, or was mounted for another pid namespace. */
bool proc_is_ours(void);

/* Replaces the contents with a struct proc_entry for each process, by pid. False on failure. */
bool proc_list(struct buffer *entries);

/* Reads as much of /proc/PID/FILE as fits, or of /proc/FILE for pid 0. Returns the length. */
size_t proc_read(pid_t pid, const char *file, char *text, size_t size);

/* The whole of a file of any length, or "". It is valid until the next call. */
const char *proc_read_whole(pid_t pid, const char *file);

/* As proc_list, with the number of a descriptor or a thread in place of each pid. */
bool proc_list_descriptors(pid_t pid, struct buffer *entries);
bool proc_list_threads(pid_t pid, struct buffer *entries);

/* The last error that hid a process from us, or 0. */
int proc_error(void);
unsigned proc_error_count(void);

/* The size on the line of `text` that starts with `key`, which begins with a newline. Or 0. */
uint64_t proc_size(const char *text, const char *key);

bool proc_read_stat(pid_t pid, struct proc_stat *stat); /* False if it has ended. */
struct proc_status proc_read_status(pid_t thread_id);   /* Zeros if it has ended. */

/* As kill, but never hits a later process with the same pid. False if nothing was sent. */
bool proc_signal(pid_t pid, uint64_t start_ticks, int number);

/* A variable that the process was started with, or NULL. It is valid until the next call. */
const char *proc_variable(pid_t pid, const char *name);

uint32_t proc_namespace(pid_t pid);              /* The inode of its pid namespace, or 0. */
bool proc_shares_pids(const cgm_member *member); /* With this process. */

void proc_read_command(pid_t pid, struct proc_command *command);
void proc_join_words(char *const *words, struct proc_command *command);

#endif
