#include "cli/run/runtimes.h"

#include "cli/common/numbers.h"
#include "cli/run/machine.h"
#include "cli/run/tree.h"

#include <string.h>

/* V8 gives its old objects half of the RAM, but never less than this. */
#define NODE_SMALL_HEAP_BYTES (256 * MIB)

/* A JVM makes its counters just after its library is loaded, or never. */
#define OPEN_TRIES 50

/* A collector calls memory used as it hands it out, which is a little before it is touched. */
#define UNTOUCHED_DIVISOR 16
#define UNTOUCHED_BYTES (2 * MIB)

/* Rest for each unit of processor time spent on finding out where a JVM's memory lies. */
#define SURVEY_REST_FACTOR 20

/* A descendant that has threads, as both runtimes do. */
struct guest {
    pid_t pid;
    uint64_t start_ticks;
    enum {
        GUEST_OTHER,
        GUEST_JVM,
        GUEST_NODE
    } kind;
    unsigned tries_left;
    uint64_t probed_bytes; /* Its size then. It may load a JVM later. */
    uint64_t peak_bytes;
    uint64_t unmanaged_peak_bytes;
    struct {
        uint64_t unmanaged_bytes;
        uint64_t heap_bytes; /* Of those. 0 if the heap was not found. */
        uint64_t next_ms;
    } survey;
    bool is_seen;
    struct jvm jvm;
};

static struct buffer guests;
static struct runtime_needs needs;
static bool sees_budget;

void runtimes_start(bool is_hinted)
{
    sees_budget = is_hinted;
}

static struct guest *guest_at(size_t index)
{
    return index < guests.used_bytes / sizeof(struct guest) ? (struct guest *)guests.data + index
                                                            : NULL;
}

static struct guest *find_or_add(const struct process *process)
{
    struct guest *guest;

    for (size_t i = 0; (guest = guest_at(i)) != NULL; i++)
        if (guest->pid == process->entry.pid && guest->start_ticks == process->stat.start_ticks)
            return guest;
    return buffer_append(&guests,
                         &(struct guest){.pid = process->entry.pid,
                                         .start_ticks = process->stat.start_ticks,
                                         .jvm.descriptor = -1},
                         sizeof(*guest));
}

/* An option that fixes its heap may also be in NODE_OPTIONS. */
static bool sizes_own_heap(pid_t pid)
{
    static const char *const files[] = {"cmdline", "environ"};
    static char text[65536];

    for (size_t i = 0; i < ARRAY_COUNT(files); i++) {
        size_t length = proc_read(pid, files[i], text, sizeof(text));
        const char *start = i == 0 ? "--" : "NODE_OPTIONS=";

        for (const char *word = text; word < text + length; word += strlen(word) + 1)
            if (strncmp(word, start, strlen(start)) == 0 &&
                (strstr(word, "max-old-space-size=") != NULL ||
                 strstr(word, "max_old_space_size=") != NULL))
                return true;
    }
    return false;
}

static void probe(struct guest *guest, pid_t pid)
{
    const char *maps = proc_read_whole(pid, "maps");

    guest->probed_bytes = guest->peak_bytes;
    if (guest->kind == GUEST_OTHER && strstr(maps, "/libjvm.so") != NULL) {
        guest->kind = GUEST_JVM;
        guest->tries_left = OPEN_TRIES;
    }
    if (guest->kind == GUEST_JVM)
        guest->tries_left = jvm_open(&guest->jvm, pid, maps) ? 0 : guest->tries_left - 1;
    else if ((strstr(maps, "/node\n") != NULL || strstr(maps, "/libnode.so") != NULL) &&
             !sizes_own_heap(pid))
        guest->kind = GUEST_NODE;
}

static void see_off(struct guest *guest)
{
    /* V8 counts whole pages, of which large objects can leave a third untouched. */
    uint64_t node_heap_bytes = guest->unmanaged_peak_bytes / 2 * 3;
    uint64_t least_bytes = 0;

    if (guest->kind == GUEST_JVM) {
        jvm_read(&guest->jvm);
        jvm_close(&guest->jvm);
        jvm_add_habits(&needs.habits, &guest->jvm, sees_budget);
        least_bytes = jvm_least_budget(&guest->jvm, guest->peak_bytes);
    }
    if (guest->kind == GUEST_NODE && node_heap_bytes > NODE_SMALL_HEAP_BYTES)
        least_bytes = 2 * node_heap_bytes;
    if (sees_budget && least_bytes > needs.least_budget_bytes) {
        needs.least_budget_bytes = least_bytes;
        needs.may_be_garbage = jvm_hides_garbage(&guest->jvm);
    }
}

static void see_off_unseen(void)
{
    for (size_t i = guests.used_bytes / sizeof(struct guest); i-- > 0;) {
        struct guest *guest = guest_at(i);

        if (guest->is_seen) {
            guest->is_seen = false;
            continue;
        }
        see_off(guest);
        *guest = *guest_at(guests.used_bytes / sizeof(*guest) - 1);
        guests.used_bytes -= sizeof(*guest);
    }
}

static void survey_if_due(struct guest *guest, pid_t pid, uint64_t unmanaged_bytes)
{
    if (unmanaged_bytes / MIB == guest->survey.unmanaged_bytes / MIB ||
        machine_now_ms() < guest->survey.next_ms)
        return;

    uint64_t started_us = machine_own_cpu_us();
    uint64_t heap_bytes = jvm_resident_heap(proc_read_whole(pid, "smaps"));

    /* It has ended since the sample, so the file may have been cut short. */
    if (proc_read_status(pid).anonymous_bytes == 0)
        return;
    guest->survey.heap_bytes = heap_bytes;
    guest->survey.unmanaged_bytes = unmanaged_bytes;
    guest->survey.next_ms =
        machine_now_ms() + (machine_own_cpu_us() - started_us) * SURVEY_REST_FACTOR / 1000;
}

/* The counters come second: they lag, and leave out what a collector has touched and emptied. */
static uint64_t heap_part(const struct guest *guest, uint64_t unmanaged_bytes)
{
    uint64_t used_bytes = guest->jvm.used_bytes;

    if (guest->survey.heap_bytes != 0)
        return guest->survey.heap_bytes +
               sub_or_zero(unmanaged_bytes, guest->survey.unmanaged_bytes);
    return lesser(sub_or_zero(used_bytes, used_bytes / UNTOUCHED_DIVISOR + UNTOUCHED_BYTES),
                  unmanaged_bytes);
}

struct java_heaps runtimes_note_sample(void)
{
    struct java_heaps heaps = {0};

    FOR_EACH_DESCENDANT (each) {
        struct guest *guest = each->stat.has_threads ? find_or_add(each) : NULL;
        uint64_t unmanaged_bytes = sub_or_zero(each->sample.total_bytes, each->member.charged);

        if (guest == NULL)
            continue;
        guest->is_seen = true;
        guest->peak_bytes = each->sample.peak_bytes;
        guest->unmanaged_peak_bytes = greater(guest->unmanaged_peak_bytes, unmanaged_bytes);
        if (guest->tries_left > 0 ||
            (guest->kind == GUEST_OTHER && guest->peak_bytes > 2 * guest->probed_bytes))
            probe(guest, each->stat.thread_id);
        if (guest->jvm.descriptor >= 0)
            jvm_read(&guest->jvm);
        if (!guest->jvm.has_figures)
            continue;
        survey_if_due(guest, each->stat.thread_id, unmanaged_bytes);

        uint64_t heap_bytes = lesser(heap_part(guest, unmanaged_bytes), each->sample.total_bytes);

        jvm_note_memory(&guest->jvm, heap_bytes, each->sample.total_bytes - heap_bytes,
                        each->member.charged);
        heaps.count++;
        heaps.bytes += heap_bytes;
    }
    see_off_unseen();
    return heaps;
}

struct runtime_needs runtimes_finish(void)
{
    see_off_unseen();
    return needs;
}
