#include "cli/run/jvm.h"

#include "cli/common/numbers.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* HotSpot's default heap is half of the RAM up to this, and from there on at least a quarter. */
#define SMALL_HEAP_BYTES (124 * MIB)
#define DEFAULT_PERCENT 25
#define FIRST_HEAP_DIVISOR 64
#define SERIAL_BELOW_BYTES (1792 * MIB)

/* The serial collector keeps 40% of the old generation free, and makes the young half as large. */
#define THRIFTY_PERCENT 250

/* Its eden is 4/15 of the heap, and its survivor spaces are a little under 1/12 of the rest. */
#define EDEN_FIFTEENTHS 4
#define SURVIVORS_DIVISOR 12
#define BEARABLE_COLLECTIONS 16 /* Once the old generation is full, every one is a full one. */

/* With compressed pointers the heap lies below this address, where nothing else is mapped. */
#define LOW_END (32768 * MIB)

#define OWN_BYTES (12 * MIB)  /* It needs at least this outside its heap. */
#define TELLING_COLLECTIONS 3 /* Fewer say too little about what survives. */
#define SPARE_DESCRIPTORS 32  /* The supervisor's own work comes first. */

/* The file's integers are in the machine's byte order. */
struct prologue {
    unsigned char magic[4];
    unsigned char byte_order, major, minor, is_ready;
    uint32_t used_bytes, overflow_bytes;
    uint64_t changed;
    uint32_t first_entry, entry_count;
};

struct entry {
    uint32_t size_bytes, name_offset, vector_length;
    char type, flags, units, variability;
    uint32_t data_offset;
};

struct counters {
    uint64_t used_bytes, eden_bytes, old_bytes, old_room_bytes;
    uint64_t max_young_bytes, max_old_bytes;
    uint64_t collections;
    const char *arguments;
    const char *young_collector;
};

bool jvm_open(struct jvm *jvm, pid_t pid, const char *maps)
{
    const char *found = strstr(maps, "/tmp/hsperfdata_");
    char path[PATH_MAX];
    struct rlimit limit = {0};
    struct stat file;

    if (found == NULL)
        return false;
    snprintf(path, sizeof(path), "/proc/%d/root%.*s", pid, (int)strcspn(found, "\n"), found);
    getrlimit(RLIMIT_NOFILE, &limit);
    if (lstat(path, &file) == 0 && S_ISREG(file.st_mode))
        jvm->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (jvm->descriptor >= 0 && (rlim_t)jvm->descriptor + SPARE_DESCRIPTORS > limit.rlim_cur)
        jvm_close(jvm);
    return true;
}

void jvm_close(struct jvm *jvm)
{
    if (jvm->descriptor >= 0)
        close(jvm->descriptor);
    jvm->descriptor = -1;
}

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static void take_counter(struct counters *counters, const char *name, const char *data)
{
    uint64_t value;

    memcpy(&value, data, sizeof(value));
    if (strcmp(name, "java.rt.vmArgs") == 0)
        counters->arguments = data;
    if (strncmp(name, "sun.gc.", 7) != 0)
        return;
    name += 7;
    if (strcmp(name, "collector.0.name") == 0)
        counters->young_collector = data;
    if (value > INT64_MAX >> 16)
        return;
    if (strcmp(name, "collector.0.invocations") == 0 ||
        strcmp(name, "collector.1.invocations") == 0)
        counters->collections += value;
    if (strcmp(name, "generation.0.maxCapacity") == 0)
        counters->max_young_bytes = value;
    if (strcmp(name, "generation.1.maxCapacity") == 0)
        counters->max_old_bytes = value;
    if (strcmp(name, "generation.0.space.0.used") == 0)
        counters->eden_bytes = value;
    if (strcmp(name, "generation.1.space.0.capacity") == 0)
        counters->old_room_bytes = value;
    if (strcmp(name, "generation.1.space.0.used") == 0)
        counters->old_bytes = value;
    if (strncmp(name, "generation.", 11) == 0 && ends_with(name, ".used"))
        counters->used_bytes += value;
}

/* The job writes the file, so nothing in it is trusted. The strings last until the next call. */
static struct counters read_counters(int descriptor)
{
    static char text[65536 + sizeof(uint64_t)];
    struct counters counters = {.arguments = "", .young_collector = ""};
    ssize_t length = pread(descriptor, text, sizeof(text) - sizeof(uint64_t), 0);
    struct prologue prologue;
    struct entry entry;

    if (length < (ssize_t)sizeof(prologue))
        return counters;
    memset(text + length, 0, sizeof(uint64_t));
    memcpy(&prologue, text, sizeof(prologue));
    if (memcmp(prologue.magic, "\xca\xfe\xc0\xc0", 4) != 0 || prologue.major != 2)
        return counters;
    for (size_t at = prologue.first_entry; at + sizeof(entry) <= (size_t)length;
         at += entry.size_bytes) {
        memcpy(&entry, text + at, sizeof(entry));
        if (entry.size_bytes < sizeof(entry) ||
            at + greater(entry.name_offset, entry.data_offset) >= (size_t)length)
            break;
        take_counter(&counters, text + at + entry.name_offset, text + at + entry.data_offset);
    }
    return counters;
}

/* What follows the last such option, or NULL. */
static const char *option_value(const char *arguments, const char *option)
{
    const char *value = NULL;

    for (const char *at = arguments; (at = strstr(at, option)) != NULL; at = value)
        value = at + strlen(option);
    return value;
}

static void take_arguments(struct jvm *jvm, const char *arguments)
{
    const char *percent = option_value(arguments, "MaxRAMPercentage=");
    const char *first = option_value(arguments, "-Xms");
    char size[24];

    jvm->percent =
        percent != NULL ? lesser(greater(strtoul(percent, NULL, 10), 1), 100) : DEFAULT_PERCENT;
    if (strstr(arguments, "-Xmx") != NULL || strstr(arguments, "MaxHeapSize=") != NULL ||
        strstr(arguments, "MaxRAM=") != NULL || strstr(arguments, "-UseContainerSupport") != NULL)
        jvm->percent = 0;
    if (first != NULL) {
        snprintf(size, sizeof(size), "%.*s", (int)strcspn(first, " "), first);
        cgm_parse_size(size, &jvm->first_heap_bytes);
        jvm->first_heap_bytes = lesser(jvm->first_heap_bytes, jvm->max_heap_bytes);
    }
    jvm->sizes_direct = strstr(arguments, "MaxDirectMemorySize=") != NULL;
    jvm->picks_collector = strstr(arguments, "GC") == NULL && strstr(arguments, "-Xmn") == NULL &&
                           strstr(arguments, "NewSize") == NULL &&
                           strstr(arguments, "Initial") == NULL;
}

/* The serial collector lets live objects spill from the old generation into eden. */
static uint64_t tightest_heap(uint64_t live_bytes)
{
    return live_bytes + live_bytes / SURVIVORS_DIVISOR;
}

/* In this one they all fit in the old generation, which is two thirds of it. */
static uint64_t roomy_heap(uint64_t live_bytes)
{
    return live_bytes / 2 * 3;
}

void jvm_read(struct jvm *jvm)
{
    struct counters now = read_counters(jvm->descriptor);

    if (now.max_old_bytes == 0)
        return;
    jvm->has_figures = true;
    jvm->is_serial = strncmp(now.young_collector, "Serial", 6) == 0 ||
                     strcmp(now.young_collector, "Copy") == 0; /* Its name in older releases. */
    jvm->max_heap_bytes = now.max_old_bytes;

    /* G1 lets either generation have the whole heap, and adds a few bytes to each figure. */
    if (now.max_young_bytes / MIB != now.max_old_bytes / MIB)
        jvm->max_heap_bytes += now.max_young_bytes;
    take_arguments(jvm, now.arguments);

    uint64_t step_bytes = sub_or_zero(now.old_bytes, jvm->old_bytes);

    /* G1 makes a large array old at once. The serial collector does if eden is too small for it. */
    jvm->array_bytes = greater(jvm->array_bytes, step_bytes);
    if (jvm->is_serial)
        jvm->array_bytes = greater(jvm->array_bytes, now.eden_bytes);
    else if (now.collections <= jvm->collections + TELLING_COLLECTIONS) /* Not by promotion. */
        jvm->has_giant_array |= roomy_heap(step_bytes) > jvm->max_heap_bytes;
    jvm->freed_bytes = greater(jvm->freed_bytes, sub_or_zero(jvm->old_bytes, now.old_bytes));
    jvm->old_bytes = now.old_bytes;
    jvm->collections = now.collections;
    jvm->old_room_bytes = greater(jvm->old_room_bytes, now.old_room_bytes);
    jvm->used_bytes = greater(jvm->used_bytes, now.used_bytes);
    jvm->eden_bytes = greater(jvm->eden_bytes, now.eden_bytes);
    jvm->last_used_bytes = now.used_bytes;
    jvm->kept_bytes = greater(jvm->kept_bytes, sub_or_zero(now.used_bytes, now.eden_bytes));
}

uint64_t jvm_resident_heap(const char *smaps)
{
    uint64_t bytes = 0;
    char name;

    while (sscanf(smaps, "%*s %*s %*s %*s %*s%*[ ]%c", &name) == 1 &&
           strtoull(smaps, NULL, 16) < LOW_END) {
        const char *last_line = strstr(smaps, "\nVmFlags:");

        if (name == '\n')
            bytes += proc_size(smaps, "\nAnonymous:");
        smaps = last_line != NULL ? strchrnul(last_line + 1, '\n') : "";
    }
    return bytes;
}

/* No counter shows direct buffers. They come from malloc, and are touched at once. */
void jvm_note_memory(struct jvm *jvm, uint64_t heap_bytes, uint64_t other_bytes,
                     uint64_t malloc_bytes)
{
    uint64_t direct_bytes = sub_or_zero(other_bytes, OWN_BYTES);

    jvm->touched_bytes = greater(jvm->touched_bytes, heap_bytes);
    if (malloc_bytes != 0)
        direct_bytes = lesser(direct_bytes, malloc_bytes);
    if (!jvm->sizes_direct)
        jvm->direct_bytes = greater(jvm->direct_bytes, direct_bytes);
}

/* What is in eden has not been tried yet. It is taken to survive twice as well as the rest did. */
static uint64_t most_live_bytes(const struct jvm *jvm)
{
    if (jvm->collections < TELLING_COLLECTIONS)
        return jvm->used_bytes;
    return lesser(jvm->kept_bytes + lesser(jvm->eden_bytes, 2 * jvm->kept_bytes / jvm->collections),
                  jvm->used_bytes);
}

/* Spilling will do if no array is too large for eden, and if there is little garbage to collect. */
static uint64_t heap_for_live_objects(const struct jvm *jvm)
{
    uint64_t live_bytes = most_live_bytes(jvm);
    uint64_t spare_bytes = jvm->collections * jvm->eden_bytes / BEARABLE_COLLECTIONS;
    uint64_t for_speed = lesser(roomy_heap(sub_or_zero(jvm->kept_bytes, jvm->freed_bytes)),
                                tightest_heap(live_bytes + spare_bytes));
    uint64_t for_arrays = lesser(roomy_heap(live_bytes), jvm->array_bytes / EDEN_FIFTEENTHS * 15);
    uint64_t bytes = greater(tightest_heap(live_bytes), greater(for_speed, for_arrays));

    return jvm->picks_collector && bytes < SERIAL_BELOW_BYTES / 100 * jvm->percent
               ? bytes
               : roomy_heap(live_bytes);
}

/* A job's last step may keep all that it makes. A small heap is cheap enough to allow for that. */
static uint64_t last_heap_bytes(const struct jvm *jvm)
{
    return lesser(tightest_heap(jvm->last_used_bytes), SMALL_HEAP_BYTES);
}

static uint64_t needed_heap_bytes(const struct jvm *jvm)
{
    uint64_t bytes = greater(heap_for_live_objects(jvm), last_heap_bytes(jvm));

    /* The serial collector grows by need, and what it grew to was enough. */
    if (jvm->is_serial && jvm->picks_collector)
        bytes = lesser(bytes, roomy_heap(jvm->old_room_bytes));

    /* It refuses direct buffers beyond the size of its heap. */
    return lesser(greater(bytes, jvm->direct_bytes + jvm->direct_bytes / 8), jvm->max_heap_bytes);
}

uint64_t jvm_least_budget(const struct jvm *jvm, uint64_t peak_bytes)
{
    uint64_t percent = jvm->has_figures ? jvm->percent : DEFAULT_PERCENT;
    uint64_t heap_bytes = jvm->has_figures ? needed_heap_bytes(jvm) : roomy_heap(peak_bytes);

    /* A small budget picks the serial collector, whose old generation is too small for that. */
    if (percent == 0)
        return jvm->has_giant_array && jvm->picks_collector ? SERIAL_BELOW_BYTES : 0;
    if (heap_bytes <= SMALL_HEAP_BYTES)
        return 2 * heap_bytes;
    return greater(heap_bytes / percent * 100, 2 * (SMALL_HEAP_BYTES + MIB));
}

bool jvm_hides_garbage(const struct jvm *jvm)
{
    return jvm->has_figures && jvm->picks_collector && !jvm->is_serial && !jvm->has_giant_array &&
           jvm->direct_bytes < jvm->used_bytes;
}

void jvm_add_habits(struct jvm_habits *habits, const struct jvm *jvm, bool is_hinted)
{
    if (!jvm->has_figures)
        return;

    uint64_t percent = is_hinted ? jvm->percent : 0;
    uint64_t filled_bytes = greater(jvm->used_bytes, jvm->touched_bytes);
    uint64_t thrifty_bytes = greater(most_live_bytes(jvm) / 100 * THRIFTY_PERCENT,
                                     greater(jvm->first_heap_bytes, last_heap_bytes(jvm)));

    if (jvm->is_serial)
        thrifty_bytes = lesser(thrifty_bytes, filled_bytes + filled_bytes / 8);
    if (!jvm->picks_collector || !is_hinted)
        thrifty_bytes = greater(thrifty_bytes, filled_bytes);
    habits->percent = greater(habits->percent, percent);
    habits->fixed_bytes =
        greater(habits->fixed_bytes, percent == 0 ? jvm->max_heap_bytes : jvm->first_heap_bytes);
    habits->thrifty_bytes = greater(habits->thrifty_bytes, thrifty_bytes);
    habits->lavish_bytes = greater(habits->lavish_bytes, greater(thrifty_bytes, filled_bytes));
}

uint64_t jvm_heap_filled(const struct jvm_habits *habits, uint64_t budget_bytes)
{
    uint64_t heap_bytes = budget_bytes / 100 * habits->percent;

    if (habits->percent != 0)
        heap_bytes = budget_bytes / 2 <= SMALL_HEAP_BYTES ? budget_bytes / 2
                                                          : greater(heap_bytes, SMALL_HEAP_BYTES);
    return lesser(greater(heap_bytes, habits->fixed_bytes),
                  budget_bytes < SERIAL_BELOW_BYTES
                      ? habits->thrifty_bytes + budget_bytes / FIRST_HEAP_DIVISOR
                      : habits->lavish_bytes);
}
