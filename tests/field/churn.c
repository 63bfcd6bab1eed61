/* churn.c: keeps the allocator's slow paths busy, and so its locks held, as often as it can. */
#include "tests/field/field.h"

/* An object's first and last words hold its size, which shows if it was handed out twice. */
static size_t *stamp(size_t *object, size_t word_count)
{
    test_require(object != NULL);
    object[0] = object[word_count - 1] = word_count;
    return object;
}

static void check_and_free(size_t *object)
{
    test_require(object == NULL || object[object[0] - 1] == object[0]);
    free(object);
}

/* Every power of two up to 256 KiB is as likely as any other; now and then, a mapping. */
static size_t random_word_count(uint64_t *random)
{
    if (test_random_below(random, 4096) == 0)
        return 17 * MIB / sizeof(size_t);
    return 1 + test_random_below(random, (uint64_t)1 << test_random_below(random, 16));
}

static void replace_object(struct churn *churn, uint64_t *random)
{
    cgm_scope scope = cgm_enter(churn->tenants[test_random_below(random, CHURN_TENANT_COUNT)]);
    size_t word_count = random_word_count(random);
    size_t *object = stamp(malloc(word_count * sizeof(size_t)), word_count);

    if (test_random_below(random, 8) == 0) {
        word_count = random_word_count(random);
        object = stamp(realloc(object, word_count * sizeof(size_t)), word_count);
    }
    check_and_free(
        atomic_exchange(&churn->slots[test_random_below(random, CHURN_SLOT_COUNT)], object));
    cgm_leave(scope);
}

static void visit_small_group(struct churn *churn)
{
    cgm_group group = test_group(churn->parent, 64 * KIB);
    void *object = cgm_malloc(group, 100);

    test_require(object != NULL);
    test_require(cgm_malloc(group, 64 * KIB) == NULL);
    test_require(test_live(group) == malloc_usable_size(object));
    test_require(cgm_remove(group) == 0);
    free(object);
}

void churn_steps(struct churn *churn, size_t step_count)
{
    uint64_t random = atomic_fetch_add(&churn->seed, 1);

    for (size_t step = 0; step < step_count; step++) {
        replace_object(churn, &random);
        if (test_random_below(&random, 64) == 0)
            visit_small_group(churn);
        if (test_random_below(&random, 2048) == 0)
            malloc_trim(0);
    }
}

static void *churn_until_stopped(void *arg)
{
    struct churn *churn = arg;

    sem_post(&churn->started);
    while (!churn->stops)
        churn_steps(churn, 100);
    return NULL;
}

void churn_start(struct churn *churn, size_t thread_count)
{
    *churn = (struct churn){.parent = test_group(cgm_home(), CGM_UNLIMITED),
                            .seed = test_seed(),
                            .thread_count = thread_count};
    sem_init(&churn->started, 0, 0);
    for (size_t i = 0; i < CHURN_TENANT_COUNT; i++)
        churn->tenants[i] = test_group(churn->parent, 1024 * MIB);
    for (size_t i = 0; i < thread_count; i++)
        churn->threads[i] = test_thread_start(churn_until_stopped, churn);
    for (size_t i = 0; i < thread_count; i++)
        wait_for(&churn->started);
}

void churn_free_all(struct churn *churn)
{
    for (size_t slot = 0; slot < CHURN_SLOT_COUNT; slot++)
        check_and_free(atomic_exchange(&churn->slots[slot], NULL));
}

void churn_finish(struct churn *churn)
{
    churn->stops = true;
    for (size_t i = 0; i < churn->thread_count; i++)
        test_thread_join(churn->threads[i]);
    churn_free_all(churn);
    test_require(test_live(churn->parent) == 0);
}
