/* probes.c: latency, idle memory, scaling and the fast path, for any allocator. */
#include "bench/native/harness.h"

#include <dlfcn.h>
#include <malloc.h>

#define HISTOGRAM_NS 100000 /* Slower calls share the last bucket. */

static double percentile_ns(const uint32_t *histogram, size_t total, double fraction)
{
    size_t seen = 0;
    size_t ns = 0;
    for (; ns < HISTOGRAM_NS; ns++) {
        seen += histogram[ns];
        if ((double)seen >= fraction * (double)total)
            break;
    }
    return (double)ns;
}

static void record_ns(uint32_t *histogram, uint64_t ns)
{
    histogram[ns < HISTOGRAM_NS ? ns : HISTOGRAM_NS]++;
}

/*
 * Times each call while random objects are replaced, from an empty heap on. The
 * first write counts as part of malloc, whichever of the two takes the page fault.
 */
static void latency(const size_t *arguments)
{
    size_t steps = arguments[0];
    size_t slot_count = arguments[1];
    void **slots = map_table(slot_count, sizeof *slots);
    uint32_t *histogram = map_table(HISTOGRAM_NS + 1, sizeof *histogram);
    size_t call_count = 0;
    uint64_t random = 1;
    for (size_t step = 0; step < steps; step++) {
        void **slot = &slots[random_below(&random, slot_count)];
        size_t size_bytes = random_size(&random, arguments[2], arguments[3]);
        void *old = *slot;
        uint64_t start_ns = now_ns();
        free(old);
        uint64_t freed_ns = now_ns();
        char *object = checked(malloc(size_bytes));
        object[0] = 1;
        record_ns(histogram, now_ns() - freed_ns);
        if (old != NULL)
            record_ns(histogram, freed_ns - start_ns);
        call_count += old != NULL ? 2 : 1;
        *slot = object;
    }
    report("p50_ns", percentile_ns(histogram, call_count, 0.5));
    report("p999_ns", percentile_ns(histogram, call_count, 0.999));
}

static void shuffle(void **objects, size_t count)
{
    uint64_t random = 2;
    for (size_t left = count; left > 1; left--) {
        size_t pick = random_below(&random, left);
        void *picked = objects[pick];
        objects[pick] = objects[left - 1];
        objects[left - 1] = picked;
    }
}

/* Allocates 500 MiB, frees it in random order and reads RSS with no further call. */
static void idle(const size_t *arguments)
{
    const size_t total_bytes = 500 * MIB;
    size_t capacity = total_bytes / arguments[0] + 1;
    void **objects = map_table(capacity, sizeof *objects);
    size_t count = 0;
    uint64_t random = 1;
    for (size_t held_bytes = 0; held_bytes < total_bytes;) {
        size_t size_bytes = random_size(&random, arguments[0], arguments[1]);
        objects[count++] = make_object(size_bytes);
        held_bytes += size_bytes;
    }
    shuffle(objects, count);
    drop_objects(objects, count);
    unmap_table(objects, capacity, sizeof *objects);
    report("resident_bytes", resident_bytes());
}

/* Allocates about this much, then frees all but one object in `one_in`, at random. */
static void leave_survivors(size_t total_bytes, size_t least_bytes, size_t one_in, uint64_t *random)
{
    void **list = NULL;
    for (size_t held_bytes = 0; held_bytes < total_bytes;) {
        size_t size_bytes = random_size(random, least_bytes, 2 * least_bytes);
        void **object = make_object(size_bytes);
        *object = list;
        list = object;
        held_bytes += size_bytes;
    }
    for (void **next; list != NULL; list = next) {
        next = *list;
        if (random_below(random, one_in) != 0)
            free(list);
    }
}

static void phases(const size_t *phase_bytes)
{
    static const size_t least_bytes[] = {64, 512, 128, 2048, 32, 1024, 256, 4096};
    uint64_t random = 1;
    for (size_t i = 0; i < COUNT_OF(least_bytes); i++)
        leave_survivors(*phase_bytes, least_bytes[i], 1000, &random);
}

static void trimmed(const size_t *one_in)
{
    leave_survivors(256 * MIB, 256, *one_in, &(uint64_t){1});
    malloc_trim(0);
    report("resident_bytes", resident_bytes());
}

static void *hold_a_little(void *barrier)
{
    void *objects[20];
    uint64_t random = 1;
    for (size_t i = 0; i < COUNT_OF(objects); i++)
        objects[i] = make_object(random_size(&random, 16, KIB));
    pthread_barrier_wait(barrier);
    drop_objects(objects, COUNT_OF(objects));
    return NULL;
}

static void small_threads(const size_t *count)
{
    pthread_t *members = map_table(*count, sizeof *members);
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, (unsigned)*count);
    for (size_t i = 0; i < *count; i++)
        members[i] = start_thread(hold_a_little, &barrier);
    for (size_t i = 0; i < *count; i++)
        join_thread(members[i]);
}

/*
 * Times bursts beside a live heap that is full of holes, where any search through
 * slabs or free spans would show. The bursts touch as much memory at any heap size.
 */
static void heap(const size_t *arguments)
{
    enum {
        BURST = 500
    };
    size_t steps = arguments[0];
    size_t live_count = 2 * arguments[1];
    void **live = map_table(live_count, sizeof *live);
    void *burst[BURST];
    uint64_t random = 1;
    for (size_t i = 0; i < live_count; i++)
        live[i] = make_object(random_size(&random, arguments[2], arguments[3]));
    shuffle(live, live_count);
    uint64_t sum = drop_objects(live, live_count / 2);

    double start_seconds = now_seconds();
    for (size_t step = 0; step < steps / BURST; step++) {
        for (size_t i = 0; i < BURST; i++)
            burst[i] = make_object(random_size(&random, arguments[2], arguments[3]));
        sum += drop_objects(burst, BURST);
    }
    report_run(start_seconds, sum);
}

struct crowd {
    size_t steps_each;
    pthread_barrier_t barrier;
};

static void churn(void **slots, size_t slot_count, size_t steps)
{
    uint64_t random = steps;
    for (size_t step = 0; step < steps; step++)
        replace_object(&slots[random_below(&random, slot_count)], random_size(&random, 16, 512));
}

static void *work_in_crowd(void *argument)
{
    struct crowd *crowd = argument;
    void *slots[100] = {0};
    churn(slots, COUNT_OF(slots), 10 * COUNT_OF(slots));
    pthread_barrier_wait(&crowd->barrier); /* Warm. */
    pthread_barrier_wait(&crowd->barrier); /* The clock is running. */
    churn(slots, COUNT_OF(slots), crowd->steps_each);
    pthread_barrier_wait(&crowd->barrier); /* Done. */
    drop_objects(slots, COUNT_OF(slots));
    return NULL;
}

/* Shares a fixed amount of work among threads that have already started and allocated. */
static void threads(const size_t *arguments)
{
    size_t count = arguments[1];
    pthread_t *members = map_table(count, sizeof *members);
    struct crowd crowd = {.steps_each = arguments[0] / count};
    pthread_barrier_init(&crowd.barrier, NULL, (unsigned)count + 1);
    for (size_t i = 0; i < count; i++)
        members[i] = start_thread(work_in_crowd, &crowd);
    pthread_barrier_wait(&crowd.barrier);
    double start_seconds = now_seconds();
    pthread_barrier_wait(&crowd.barrier);
    pthread_barrier_wait(&crowd.barrier);
    report("seconds", now_seconds() - start_seconds);
    for (size_t i = 0; i < count; i++)
        join_thread(members[i]);
}

/* callgrind counts inside this function alone, and finds it by name. */
__attribute__((noinline)) static void counted_pairs(size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(make_object(64));
}

static void pairs(const size_t *count)
{
    void *neighbour = make_object(64);
    counted_pairs(*count);
    free(neighbour);

    Dl_info library;
    if (dladdr(dlsym(RTLD_NEXT, "malloc"), &library) == 0)
        fail("dladdr");
    report("library_address", (double)(uintptr_t)library.dli_fbase);
}

int main(int argc, char **argv)
{
    static const struct command commands[] = {
        {"latency", 4, latency},             /* STEPS SLOTS LEAST_BYTES MOST_BYTES */
        {"idle", 2, idle},                   /* LEAST_BYTES MOST_BYTES */
        {"phases", 1, phases},               /* BYTES_EACH */
        {"trimmed", 1, trimmed},             /* ONE_IN */
        {"small-threads", 1, small_threads}, /* THREADS */
        {"heap", 4, heap},                   /* STEPS LIVE_OBJECTS LEAST_BYTES MOST_BYTES */
        {"threads", 2, threads},             /* STEPS THREADS */
        {"pairs", 1, pairs},                 /* COUNT */
    };
    return run_command(commands, COUNT_OF(commands), argc, argv);
}
