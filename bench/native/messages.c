#include "bench/native/messages.h"

#include "bench/native/harness.h"

#include <sched.h>
#include <stdatomic.h>

/* Objects travel in batches and nobody sleeps, so that the queue costs little. */
#define BATCH_OBJECTS 64
#define QUEUE_BATCHES 16

struct queue {
    size_t batch_count;      /* Set before the receiver starts. */
    uint64_t received_bytes; /* Written by the receiver, read after the join. */
    void *batches[QUEUE_BATCHES][BATCH_OBJECTS];

    /* Each has one writer, whose release pairs with the other side's acquire in wait_until. */
    _Alignas(128) atomic_size_t sent_count;
    _Alignas(128) atomic_size_t freed_count;
};

static void wait_until(atomic_size_t *counter, size_t value)
{
    while (atomic_load_explicit(counter, memory_order_acquire) < value)
        sched_yield();
}

/* Binds this thread to the allowed CPU of that rank, if there is one. */
static void pin_to_cpu(int rank)
{
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0)
        fail("sched_getaffinity");
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &cpus) || rank-- > 0)
            continue;
        CPU_ZERO(&cpus);
        CPU_SET(cpu, &cpus);
        if (sched_setaffinity(0, sizeof cpus, &cpus) != 0)
            fail("sched_setaffinity");
        return;
    }
}

static void *receive(void *argument)
{
    struct queue *queue = argument;
    uint64_t received_bytes = 0;
    pin_to_cpu(1);
    for (size_t batch = 0; batch < queue->batch_count; batch++) {
        wait_until(&queue->sent_count, batch + 1);
        for (size_t i = 0; i < BATCH_OBJECTS; i++)
            received_bytes += drop_object(queue->batches[batch % QUEUE_BATCHES][i]);
        atomic_store_explicit(&queue->freed_count, batch + 1, memory_order_release);
    }
    queue->received_bytes = received_bytes;
    return NULL;
}

uint64_t pass_messages(size_t count, size_t least_bytes, size_t most_bytes)
{
    struct queue queue = {.batch_count = (count + BATCH_OBJECTS - 1) / BATCH_OBJECTS};
    pthread_t receiver = start_thread(receive, &queue);
    pin_to_cpu(0); /* Only now, or the receiver would inherit it. */
    uint64_t random = 1;
    for (size_t batch = 0; batch < queue.batch_count; batch++) {
        if (batch >= QUEUE_BATCHES)
            wait_until(&queue.freed_count, batch - QUEUE_BATCHES + 1);
        for (size_t i = 0; i < BATCH_OBJECTS; i++) {
            size_t size_bytes = least_bytes == most_bytes
                                    ? least_bytes
                                    : random_size(&random, least_bytes, most_bytes);
            queue.batches[batch % QUEUE_BATCHES][i] = make_object(size_bytes);
        }
        atomic_store_explicit(&queue.sent_count, batch + 1, memory_order_release);
    }
    join_thread(receiver);
    return queue.received_bytes;
}
