/* thread_patterns.c: the patterns in which one thread frees what another has allocated. */
#include "bench/native/messages.h"
#include "bench/native/patterns.h"

#include <stdatomic.h>

void producer(const size_t *steps)
{
    double start_seconds = now_seconds();
    report_run(start_seconds, pass_messages(*steps, 16, 512));
}

/* The objects that a line of threads hands down. One thread uses it at a time. */
struct estate {
    void *objects[2000];
    uint64_t random;
    uint64_t sum;
    pthread_t heir;
};

static void *work_estate(void *argument)
{
    struct estate *estate = argument;
    uint64_t random = estate->random;
    uint64_t sum = 0;
    for (size_t step = 0; step < 10 * COUNT_OF(estate->objects); step++) {
        void **slot = &estate->objects[random_below(&random, COUNT_OF(estate->objects))];
        sum += replace_object(slot, random_size(&random, 16, KIB));
    }
    estate->random = random;
    estate->sum += sum;
    return NULL;
}

/* Four threads at a time replace the objects that their predecessors left, then exit. */
void inherit(const size_t *steps)
{
    enum {
        LINES = 4
    };
    struct estate *estates = map_table(LINES, sizeof *estates);
    uint64_t sum = 0;
    double start_seconds = now_seconds();
    for (size_t step = 0; step < *steps + LINES; step++) {
        struct estate *estate = &estates[step % LINES];
        if (step >= LINES)
            join_thread(estate->heir);
        else
            estate->random = step;
        if (step < *steps)
            estate->heir = start_thread(work_estate, estate);
        else
            sum += estate->sum + drop_objects(estate->objects, COUNT_OF(estate->objects));
    }
    report_run(start_seconds, sum);
}

/* Objects that threads leave for each other. Which one frees each varies, but not the total. */
static void *_Atomic counter[4096];
static _Atomic uint64_t dropped_bytes;

static size_t trade(void *object, size_t place)
{
    return drop_object(atomic_exchange_explicit(&counter[place], object, memory_order_acq_rel));
}

/* Runs `count` threads, `at_once` at a time. Each is given its number, from 1. */
static void run_traders(void *(*run)(void *), size_t count, size_t at_once)
{
    pthread_t *threads = map_table(at_once, sizeof *threads);
    double start_seconds = now_seconds();
    for (size_t first = 1; first <= count; first += at_once) {
        for (size_t i = 0; i < at_once; i++)
            threads[i] = start_thread(run, (void *)(first + i));
        for (size_t i = 0; i < at_once; i++)
            join_thread(threads[i]);
    }
    for (size_t place = 0; place < COUNT_OF(counter); place++)
        dropped_bytes += trade(NULL, place);
    report_run(start_seconds, dropped_bytes);
}

static void *visit(void *number)
{
    uint64_t random = (uintptr_t)number;
    uint64_t sum = 0;
    for (size_t i = 0; i < 8; i++) {
        void *object = make_object(random_size(&random, 16, 2 * KIB));
        sum += trade(object, random_below(&random, COUNT_OF(counter)));
    }
    dropped_bytes += sum;
    return NULL;
}

/* Thousands of short-lived threads each leave a few objects, and free a few of others. */
void visitors(const size_t *steps)
{
    run_traders(visit, *steps, 8);
}

static size_t exchange_steps;

static void *work_and_trade(void *number)
{
    enum {
        SLOTS = 2000
    };
    void **slots = map_table(SLOTS, sizeof *slots);
    uint64_t random = (uintptr_t)number;
    uint64_t sum = 0;
    for (size_t step = 0; step < exchange_steps; step++) {
        void **slot = &slots[random_below(&random, SLOTS)];
        if (step % 2 == 0) {
            sum += trade(*slot, random_below(&random, COUNT_OF(counter)));
            *slot = NULL;
        }
        sum += replace_object(slot, random_size(&random, 16, 16 * KIB));
    }
    dropped_bytes += sum + drop_objects(slots, SLOTS);
    return NULL;
}

/* Two threads replace objects of up to 16 KiB, and either may get to free half of them. */
void exchange(const size_t *steps)
{
    exchange_steps = *steps;
    run_traders(work_and_trade, 2, 2);
}
