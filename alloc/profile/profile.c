/* profile.c: takes samples, and follows their objects until they are freed. */
#include "alloc/profile/profile.h"

#include "alloc/object/object.h"
#include "alloc/profile/board.h"
#include "alloc/profile/sample_file.h"
#include "alloc/profile/sites.h"
#include "alloc/profile/stack.h"
#include "alloc/profile/table.h"
#include "base/line_reader.h"
#include "base/lock.h"
#include "base/os.h"
#include "base/resident.h"
#include "base/syscall.h"

#include <errno.h>
#include <string.h>

#define FINE_FILTER_BITS 18
#define MEMORY_READ_EVERY_MS 20
#define LN_2 0.6931471805599453

struct sample {
    uint64_t address; /* 0 for none. */
    uint64_t bytes;   /* Those that it stands for. */
    uint32_t site : 31;
    uint32_t is_stand_in : 1; /* For objects in another heap. */
    float weight;             /* The objects that it stands for. */
};

/* Like profile_filter, written under the lock. It keeps a sample's neighbours from the lock. */
SPARSE static _Atomic uint8_t fine_filter[1 << FINE_FILTER_BITS];

static THREAD_LOCAL uint64_t random_state; /* 0 until the thread has drawn a distance. */

static uint64_t interval; /* Set before profile_is_on; then read-only. */

/* Under the lock. */
static struct table samples = {.entry_words = sizeof(struct sample) / sizeof(uint64_t)};
static uint32_t own_pid;
static bool wants_file;
static uint64_t memory_read_ms;
static uint64_t foreign_bytes; /* What the live samples stand for in a runtime's own heap. */

/* ---- Chance. libm would be a dependency, so these are series. ---- */

static uint64_t next_random(void)
{
    static _Atomic uint64_t thread_count;

    if (random_state == 0)
        random_state = key_mix(key_mix((uint64_t)SYSCALL(getpid), os_coarse_ms()),
                               add_relaxed(&thread_count, 1));
    random_state += GOLDEN_RATIO_64;
    return key_mix(random_state, random_state >> 29);
}

/* Exponential, so that no rhythm in the program can fall in step with the samples. */
static int64_t draw_distance(void)
{
    uint64_t uniform = (next_random() >> 16) + 1; /* Over 2^48. */
    unsigned exponent = log2_floor(uniform);
    double mantissa = (double)uniform / (double)((uint64_t)1 << exponent);
    double z = (mantissa - 1) / (mantissa + 1);
    double logarithm = 2 * z * (1 + z * z * (1.0 / 3 + z * z * (1.0 / 5 + z * z / 7)));

    return interval == 1 ? 0 : (int64_t)(((48 - exponent) * LN_2 - logarithm) * (double)interval);
}

/* 1 - exp(-size / interval), from the chance for a small part of the size, doubled up. */
static double chance_of(size_t size)
{
    double x = ((double)size + 1) / (double)interval;

    if (interval == 1 || x > 32)
        return 1;
    x /= 1024;

    double chance = x * (1 - x / 2 * (1 - x / 3));

    for (unsigned i = 0; i < 10; i++)
        chance *= 2 - chance;
    return chance;
}

/* ---- The live samples ---- */

/* Each 16 MiB of addresses hash into one page, so that a small heap costs few page faults. */
static _Atomic uint8_t *fine_count(uint64_t address)
{
    uint64_t index = address >> 24 << PAGE_SHIFT | address * GOLDEN_RATIO_64 >> (64 - PAGE_SHIFT);

    return &fine_filter[index % ARRAY_COUNT(fine_filter)];
}

/* A count that reaches its top stays there. */
static void count_in_filters(uint64_t address, int step)
{
    _Atomic uint8_t *counts[] = {profile_filter_count(address), fine_count(address)};

    for (size_t i = 0; i < ARRAY_COUNT(counts); i++) {
        if (load_relaxed(counts[i]) != UINT8_MAX)
            store_relaxed(counts[i], (uint8_t)(load_relaxed(counts[i]) + step));
    }
}

static struct profile_amount amount_of(struct sample sample)
{
    return (struct profile_amount){sample.bytes, (uint64_t)(sample.weight * PROFILE_ONE_OBJECT)};
}

static void subtract_from_site(struct sample sample)
{
    foreign_bytes -= sample.is_stand_in ? sample.bytes : 0;
    site_add(sample.site, (struct profile_amount){-sample.bytes, -amount_of(sample).count});
}

static struct sample take(uint64_t address)
{
    const uint64_t *entry = table_find(&samples, address);
    struct sample sample = {0};

    if (entry != NULL) {
        memcpy(&sample, entry, sizeof(sample));
        table_remove(&samples, entry);
        count_in_filters(address, -1);
    }
    return sample;
}

static bool put(struct sample sample)
{
    take(sample.address); /* In case its object was freed unseen. */

    uint64_t *entry = table_put(&samples, sample.address);

    if (entry == NULL) {
        sample_file->lost_samples++;
        return false;
    }
    memcpy(entry, &sample, sizeof(sample));
    count_in_filters(sample.address, 1);
    return true;
}

static void add(struct sample sample)
{
    if (!put(sample))
        return;
    sample_file->lost_samples += sample.site == 0;
    foreign_bytes += sample.is_stand_in ? sample.bytes : 0;
    site_add(sample.site, amount_of(sample));
}

/* ---- The file ---- */

static uint64_t heap_bytes(void)
{
    return resident_bytes() + foreign_bytes;
}

/* The heap has `absent_bytes` that are yet to be touched. */
static void note_outside_memory(size_t absent_bytes)
{
    SPARSE static char buffer[2048];
    struct line_reader reader;
    uint64_t kib = 0;

    if (os_is_sandboxed())
        return;
    memory_read_ms = os_coarse_ms();
    line_reader_open(&reader, "/proc/self/status", buffer, sizeof(buffer));
    for (const char *line; (line = line_reader_next(&reader)) != NULL;)
        kib += profile_own_kib(line);
    line_reader_close(&reader);
    sample_file->outside_bytes = sub_or_zero(kib * KIB, sub_or_zero(heap_bytes(), absent_bytes));
}

static int create_file(uint32_t pid, uint64_t interval_bytes)
{
    int error = os_is_sandboxed() ? EPERM : sample_file_create(pid, interval_bytes);

    if (error == 0)
        board_join();
    return error;
}

static void create_childs_file(void)
{
    int error = create_file(own_pid, interval);

    wants_file = false;
    if (error != 0)
        report("process %u is not profiled: no file in \"%s\": %s", own_pid, sample_folder,
               error_text(error));
}

/* Takes the lock if it returns true. A child of a bare clone must leave its parent's file alone. */
static bool lock_file(bool may_create)
{
    if (SYSCALL(getpid) != own_pid)
        return false;
    global_lock(RANK_PROFILE);
    if (wants_file && may_create)
        create_childs_file();
    if (sample_file != NULL)
        return true;
    global_unlock(RANK_PROFILE);
    return false;
}

void profile_note_refusal(uint32_t slot)
{
    if (!load_acquire(&profile_is_on) || !lock_file(true))
        return;
    if (os_coarse_ms() != memory_read_ms)
        note_outside_memory(0);
    sites_note_refusal(slot);
    global_unlock(RANK_PROFILE);
}

__attribute__((destructor)) static void leave_at_exit(void)
{
    if (!load_acquire(&profile_is_on) || !lock_file(false))
        return;
    note_outside_memory(0);
    board_leave();
    global_unlock(RANK_PROFILE);
}

int profile_open(const char *folder, uint64_t interval_bytes)
{
    HOLD_LOCK(RANK_PROFILE);

    int error = interval != 0 ? EBUSY : os_full_path(folder, sample_folder, sizeof(sample_folder));

    if (error == 0)
        error = create_file((uint32_t)SYSCALL(getpid), interval_bytes);
    if (error == 0) {
        interval = interval_bytes;
        own_pid = sample_file->pid;
    }
    return error;
}

void profile_after_fork_in_child(void)
{
    if (interval == 0)
        return;
    HOLD_LOCK(RANK_PROFILE);
    board_forget();
    sample_file_forget();
    memory_read_ms = foreign_bytes = 0;
    table_clear(&samples);
    random_state = 0;
    profile_countdown = 0;
    own_pid = (uint32_t)SYSCALL(getpid);

    /* Most children exec before their first sample. But root's may give up the right to write. */
    wants_file = true;
    if (!os_is_sandboxed() && SYSCALL(geteuid) == 0)
        create_childs_file();
}

/* ---- Objects ---- */

static void take_sample(const void *object, size_t size, size_t cost, owner_id owner,
                        const void *caller, bool is_stand_in)
{
    double weight = 1 / chance_of(size);
    struct sample sample = {.address = (uintptr_t)object,
                            .bytes = (uint64_t)((double)cost * weight),
                            .is_stand_in = is_stand_in,
                            .weight = (float)weight};

    if (!lock_file(true))
        return;
    sample.site = stack_find_site(obj_cgroup_slot(obj_cgroup_at(owner)), caller) & INT32_MAX;
    sample_file->heap_bytes = heap_bytes();
    if (os_coarse_ms() >= memory_read_ms + MEMORY_READ_EVERY_MS)
        note_outside_memory(size);
    if (sample.site != 0) {
        struct profile_site *site = record_at(sample.site);

        site->allocated.bytes += sample.bytes;
        site->allocated.count += amount_of(sample).count;
    }
    add(sample);
    global_unlock(RANK_PROFILE);
}

void profile_sample(const void *object, size_t size, size_t cost, owner_id owner,
                    const void *caller)
{
    if (!load_acquire(&profile_is_on))
        return;
    if (random_state == 0 && (profile_countdown += draw_distance()) >= 0)
        return;
    profile_countdown = draw_distance();
    take_sample(object, size, cost, owner, caller, false);
}

int64_t profile_stand_in(const void *object, size_t size, const void *caller)
{
    if (!load_acquire(&profile_is_on))
        return INT64_MAX;
    if (random_state == 0)
        profile_countdown = draw_distance();
    if (object != NULL) {
        struct found_object found = object_find(object);

        take_sample(object, size, object_cost(found.usable_bytes), found.owner, caller,
                    interval != 1);
    }
    return draw_distance();
}

/* Returns with the lock, unless the object has no sample. */
static struct sample lock_and_take(const void *object)
{
    if (load_relaxed(fine_count((uintptr_t)object)) == 0 || !lock_file(false))
        return (struct sample){0};

    struct sample sample = take((uintptr_t)object);

    if (sample.address == 0)
        global_unlock(RANK_PROFILE);
    return sample;
}

void profile_forget(const void *object)
{
    struct sample sample = lock_and_take(object);

    if (sample.address == 0)
        return;
    subtract_from_site(sample);
    sample_file->heap_bytes = sub_or_zero(heap_bytes(), sample.weight < 2 ? sample.bytes : 0);
    global_unlock(RANK_PROFILE);
}

void profile_transfer(const void *object, owner_id to)
{
    struct sample sample = lock_and_take(object);

    if (sample.address == 0)
        return;

    const struct profile_site *from = record_at(sample.site);
    uint32_t slot = obj_cgroup_slot(obj_cgroup_at(to));
    uint32_t site = sample.site == 0 ? 0 : site_record(slot, from->frames, from->frame_count);

    if (site == 0 && sample.site != 0 && sites_sweep())
        site = site_record(slot, from->frames, from->frame_count);
    subtract_from_site(sample);
    sample.site = site & INT32_MAX;
    add(sample);
    global_unlock(RANK_PROFILE);
}

bool profile_move(const void *from, const void *to)
{
    struct sample sample = lock_and_take(from);

    if (sample.address == 0)
        return false;
    sample.address = (uintptr_t)to;
    if (to == NULL || !put(sample))
        subtract_from_site(sample);
    global_unlock(RANK_PROFILE);
    return true;
}
