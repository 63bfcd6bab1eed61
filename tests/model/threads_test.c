/*
 * Many threads allocate, resize, transfer and free each other's objects in a
 * three-level tree. CGM_TEST_SEED varies their choices.
 *
 * A thread tells the model after it gains bytes and before it gives them up, so
 * the model is never above the truth: if the model passes a limit, so did we.
 * Between rounds the threads sleep on their stocks, and the two must be equal.
 */
#include "tests/model/model.h"
#include "tests/support/test.h"

#define THREAD_COUNT 12
#define ROUND_COUNT 20
#define STEPS_PER_ROUND 1500
#define FAN_OUT 3
#define TREE_SIZE (1 + FAN_OUT + FAN_OUT * FAN_OUT)

/* The start of every object. */
struct object {
    struct model_group *owner;
    size_t usable_bytes;
};

static struct {
    /* Changed by the main thread, between rounds. */
    struct model_group groups[TREE_SIZE + ROUND_COUNT];
    struct model_group *tree[TREE_SIZE]; /* Level by level, so the leaves come last. */

    pthread_barrier_t turn;
    _Atomic(struct object *) mailboxes[1024];
    _Atomic uint64_t granted_count;
    _Atomic uint64_t refused_count;
} world;

static size_t random_size(uint64_t *random)
{
    size_t bound = (size_t)32 << test_random_below(random, 14);

    return sizeof(struct object) + test_random_below(random, bound);
}

static bool count_outcome(bool granted)
{
    test_require(granted || errno == ENOMEM);
    add_relaxed(granted ? &world.granted_count : &world.refused_count, 1);
    return granted;
}

static struct object *record(struct object *object, struct model_group *owner)
{
    *object = (struct object){owner, malloc_usable_size(object)};
    test_require(model_add(owner, object->usable_bytes));
    return object;
}

static struct model_group *forget(struct object *object)
{
    test_require(object->usable_bytes == malloc_usable_size(object));
    test_require(cgm_owner(object) == model_survivor(object->owner)->handle);
    model_subtract(object->owner, object->usable_bytes);
    return object->owner;
}

static void discard(struct object *object)
{
    if (object != NULL)
        forget(object);
    free(object);
}

static struct object *allocate(struct model_group *group, uint64_t *random)
{
    size_t size = random_size(random);
    cgm_scope scope = 0;
    struct object *object;

    switch (test_random_below(random, 4)) {
    case 0:
        object = cgm_calloc(group->handle, 1, size);
        test_require(object == NULL || object->owner == NULL);
        break;
    case 1:
        object = cgm_aligned_alloc(group->handle, (size_t)32 << size % 9, size);
        break;
    case 2:
        test_require(cgm_switch(group->handle) == 0);
        object = malloc(size);
        break;
    default:
        scope = cgm_enter(group->handle);
        object = malloc(size);
        cgm_leave(scope);
    }
    return count_outcome(object != NULL) ? record(object, group) : NULL;
}

static struct object *resize(struct object *object, uint64_t *random)
{
    struct model_group *owner = forget(object);
    struct object *resized = cgm_realloc(object, random_size(random));

    test_require(resized == NULL || resized->owner == owner);
    return record(count_outcome(resized != NULL) ? resized : object, owner);
}

static struct object *transfer(struct object *object, struct model_group *to)
{
    struct model_group *from = forget(object);

    return record(object, count_outcome(cgm_transfer(object, to->handle) == 0) ? to : from);
}

static void charge_briefly(struct model_group *group, size_t bytes)
{
    if (!count_outcome(cgm_charge(group->handle, bytes) == 0))
        return;
    test_require(model_add(group, bytes));
    model_subtract(group, bytes);
    test_require(cgm_uncharge(group->handle, bytes) == 0);
}

static void step(uint64_t *random)
{
    struct model_group *group = world.tree[test_random_below(random, TREE_SIZE)];
    size_t mailbox = test_random_below(random, ARRAY_COUNT(world.mailboxes));
    struct object *object = atomic_exchange(&world.mailboxes[mailbox], NULL);
    uint64_t choice = test_random_below(random, 8);

    if (choice == 0) {
        charge_briefly(group, random_size(random));
    } else if (choice == 1 && object != NULL) {
        object = resize(object, random);
    } else if (choice == 2 && object != NULL) {
        object = transfer(object, group);
    } else {
        discard(object);
        object = allocate(group, random);
    }
    discard(atomic_exchange(&world.mailboxes[mailbox], object));
}

static void *run_thread(void *seed)
{
    uint64_t random = (uintptr_t)seed;

    for (int round = 0; round < ROUND_COUNT; round++) {
        for (int i = 0; i < STEPS_PER_ROUND; i++)
            step(&random);
        pthread_barrier_wait(&world.turn);
        pthread_barrier_wait(&world.turn);
    }
    return NULL;
}

static void check_room_is_exact(const struct model_group *group)
{
    uint64_t room_bytes = model_room(group, NULL);

    test_require(cgm_charge(group->handle, room_bytes + 1) == -1);
    if (test_process_get(CGM_MEMBARRIER) == 1) {
        test_require(cgm_charge(group->handle, room_bytes) == 0);
        test_require(cgm_uncharge(group->handle, room_bytes) == 0);
    }
}

/* Never below usage, so that any excess is the allocator's doing. Some limits bind, some not. */
static void set_random_limits(uint64_t *random)
{
    for (size_t i = 0; i < TREE_SIZE; i++) {
        uint64_t scale_bytes = i == 0 ? 8 * MIB : i <= FAN_OUT ? 3 * MIB : 1 * MIB;
        uint64_t max_bytes = scale_bytes / 2 + test_random_below(random, 3 * scale_bytes);

        model_set_max(world.tree[i], max_u64(max_bytes, world.tree[i]->live_bytes));
    }
}

static void replace_a_leaf(struct model_group *replacement, uint64_t *random)
{
    struct model_group **leaf =
        &world.tree[1 + FAN_OUT + test_random_below(random, FAN_OUT * FAN_OUT)];

    model_remove(*leaf);
    model_create(replacement, (*leaf)->parent);
    *leaf = replacement;
}

static void no_limit_is_ever_passed_and_live_is_exact_at_rest(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    pthread_t threads[THREAD_COUNT];
    for (size_t i = 0; i < TREE_SIZE; i++) {
        world.tree[i] = &world.groups[i];
        model_create(world.tree[i], i == 0 ? NULL : world.tree[(i - 1) / FAN_OUT]);
    }
    set_random_limits(&random);
    assert_ok(pthread_barrier_init(&world.turn, NULL, THREAD_COUNT + 1));
    for (size_t i = 0; i < THREAD_COUNT; i++)
        threads[i] = test_thread_start(run_thread, (void *)(uintptr_t)test_random(&random));

    for (size_t round = 0; round < ROUND_COUNT; round++) {
        pthread_barrier_wait(&world.turn);
        for (size_t i = 0; i < TREE_SIZE; i++)
            model_check(world.tree[i]);
        check_room_is_exact(world.tree[test_random_below(&random, TREE_SIZE)]);
        replace_a_leaf(&world.groups[TREE_SIZE + round], &random);
        set_random_limits(&random);
        pthread_barrier_wait(&world.turn);
    }
    for (size_t i = 0; i < THREAD_COUNT; i++)
        test_thread_join(threads[i]);
    for (size_t i = 0; i < ARRAY_COUNT(world.mailboxes); i++)
        discard(world.mailboxes[i]);

    assert_int_equal(test_live(world.tree[0]->handle), 0);
    assert_int_equal(test_stat(world.tree[0]->handle, "nr_dying_descendants"), 0);
    assert_in_range(world.granted_count, 100000, UINT64_MAX);
    assert_in_range(world.refused_count, 1000, UINT64_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_limit_is_ever_passed_and_live_is_exact_at_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
