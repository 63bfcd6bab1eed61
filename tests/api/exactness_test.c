/*
 * Never over and never early, to the byte, among many threads and tenants.
 *
 * This also runs with CGMALLOC_MEMBARRIER=0. Another thread's stock cannot be
 * taken back then, so a refusal may come early, but no limit may be passed.
 */
#include "tests/api/checks.h"

#define THREAD_COUNT 256
#define MAX_BYTES (1 * MIB)

/* The most that a thread can keep from one group when its stock cannot be taken back. */
#define STRANDED_BYTES_MAX (16 * KIB)

struct crowd {
    cgm_group limited;
    pthread_barrier_t turn; /* For the members and the main thread. */
    void (*act)(struct crowd *crowd, cgm_group group, struct test_pile *pile, uint64_t *random);

    /* Raised after a malloc and lowered before a free, so never above the true usage. */
    _Atomic uint64_t held_bytes;
    _Atomic uint64_t refusal_count;

    size_t member_count;
    struct member {
        struct crowd *crowd;
        cgm_group group;
        pthread_t thread;
    } members[THREAD_COUNT];
};

static bool refusals_are_exact(void)
{
    return test_process_get(CGM_MEMBARRIER) == 1;
}

static bool take(struct crowd *crowd, struct test_pile *pile, size_t size_bytes)
{
    void **object = malloc(size_bytes);

    if (object == NULL) {
        test_require(errno == ENOMEM);
        atomic_fetch_add(&crowd->refusal_count, 1);
        return false;
    }
    size_bytes = malloc_usable_size(object);
    test_require(atomic_fetch_add(&crowd->held_bytes, size_bytes) + size_bytes <= MAX_BYTES);
    *object = pile->top;
    *pile = (struct test_pile){object, pile->count + 1, pile->usable_bytes + size_bytes};
    return true;
}

static void give_back(struct crowd *crowd, struct test_pile *pile)
{
    atomic_fetch_sub(&crowd->held_bytes, pile->usable_bytes);
    test_pile_free(pile);
}

static void *run_member(void *arg)
{
    struct member *member = arg;
    struct crowd *crowd = member->crowd;
    struct test_pile pile = {0};
    uint64_t random = test_seed() * THREAD_COUNT + (uint64_t)(member - crowd->members);

    test_require(cgm_switch(member->group) == 0);
    pthread_barrier_wait(&crowd->turn);
    crowd->act(crowd, member->group, &pile, &random);
    pthread_barrier_wait(&crowd->turn);
    pthread_barrier_wait(&crowd->turn);
    give_back(crowd, &pile);
    return NULL;
}

enum shape {
    ONE_GROUP,
    GRANDCHILDREN
};

/* Returns when every member has acted and gone to sleep, still in its group. */
static struct crowd *gather(enum shape shape, size_t member_count,
                            void (*act)(struct crowd *, cgm_group, struct test_pile *, uint64_t *))
{
    struct crowd *crowd = calloc(1, sizeof(*crowd));
    test_require(crowd != NULL);
    crowd->limited = new_tenant(MAX_BYTES);
    crowd->act = act;
    crowd->member_count = member_count;
    assert_ok(pthread_barrier_init(&crowd->turn, NULL, (unsigned)member_count + 1));

    for (size_t i = 0; i < member_count; i++) {
        struct member *member = &crowd->members[i];

        member->crowd = crowd;
        member->group = shape == ONE_GROUP ? crowd->limited : new_child(new_child(crowd->limited));
        member->thread = test_thread_start(run_member, member);
    }
    pthread_barrier_wait(&crowd->turn);
    pthread_barrier_wait(&crowd->turn);
    assert_int_equal(test_live(crowd->limited), crowd->held_bytes);
    return crowd;
}

static void disperse(struct crowd *crowd)
{
    pthread_barrier_wait(&crowd->turn);
    for (size_t i = 0; i < crowd->member_count; i++)
        test_thread_join(crowd->members[i].thread);
    assert_int_equal(test_live(crowd->limited), 0);
    assert_true(test_get(crowd->limited, CGM_PEAK) <= MAX_BYTES);
    pthread_barrier_destroy(&crowd->turn);
    free(crowd);
}

static void assert_full(uint64_t held_bytes)
{
    assert_in_range(held_bytes, refusals_are_exact() ? MAX_BYTES : 0, MAX_BYTES);
}

static void take_a_little(struct crowd *crowd, cgm_group group, struct test_pile *pile,
                          uint64_t *random)
{
    (void)group;
    take(crowd, pile, 16 + test_random_below(random, 200));
    free(malloc(512));
}

static void fill_beside_sleepers(enum shape shape)
{
    struct crowd *crowd = gather(shape, THREAD_COUNT, take_a_little);
    struct test_pile pile = {0};

    test_pile_fill(&pile, crowd->members[0].group, 16);

    assert_full(crowd->held_bytes + pile.usable_bytes);
    assert_refused_by(CGM_REFUSED_BY_MAX, crowd->limited);
    assert_true(crowd->refusal_count == 0 || !refusals_are_exact());
    test_pile_free(&pile);
    disperse(crowd);
}

static void one_thread_fills_a_group_in_which_256_sleep(void **state)
{
    (void)state;
    fill_beside_sleepers(ONE_GROUP);
}

static void one_thread_fills_a_grandparent_under_which_256_sleep(void **state)
{
    (void)state;
    fill_beside_sleepers(GRANDCHILDREN);
}

static void lowering_an_ancestors_max_closes_an_open_stock(void **state)
{
    (void)state;
    cgm_group group = new_tenant(CGM_UNLIMITED);
    cgm_scope scope = cgm_enter(new_child(group));
    void *object = malloc(16);

    test_set(group, CGM_MAX, 16);
    cgm_group paid = payer();
    cgm_leave(scope);

    assert_int_equal(paid, 0);
    free(object);
}

static void free_a_lot(struct crowd *crowd, cgm_group group, struct test_pile *pile,
                       uint64_t *random)
{
    (void)group;
    (void)random;
    while (pile->usable_bytes < 100 * KIB && take(crowd, pile, 1024))
        continue;
    give_back(crowd, pile);
}

static void even_without_membarrier_a_sleeper_strands_a_bounded_amount(void **state)
{
    (void)state;
    struct crowd *crowd = gather(GRANDCHILDREN, 8, free_a_lot);
    struct test_pile pile = {0};

    test_pile_fill(&pile, crowd->limited, 16);

    assert_in_range(pile.usable_bytes, MAX_BYTES - 8 * STRANDED_BYTES_MAX, MAX_BYTES);
    test_pile_free(&pile);
    disperse(crowd);
}

static void *allocate_before_and_after_a_sleep(void *turn)
{
    void *object = malloc(16);

    pthread_barrier_wait(turn);
    pthread_barrier_wait(turn);
    test_require(object != NULL && payer() == 0);
    return object;
}

static void lowering_max_closes_the_stock_of_a_sleeping_thread(void **state)
{
    (void)state;
    cgm_group group = new_tenant(CGM_UNLIMITED);
    pthread_barrier_t turn;
    assert_ok(pthread_barrier_init(&turn, NULL, 2));
    cgm_scope scope = cgm_enter(new_child(group));
    pthread_t thread = test_thread_start(allocate_before_and_after_a_sleep, &turn);
    cgm_leave(scope);

    pthread_barrier_wait(&turn);
    test_set(group, CGM_MAX, test_live(group));
    pthread_barrier_wait(&turn);

    void *object = test_thread_join(thread);
    assert_int_equal(cgm_parent(cgm_owner(object)), group);
    free(object);
}

static void take_until_refused(struct crowd *crowd, cgm_group group, struct test_pile *pile,
                               uint64_t *random)
{
    (void)group;
    while (take(crowd, pile, 16 + test_random_below(random, 500)))
        continue;
    while (take(crowd, pile, 16))
        continue;
}

static void racing_threads_fill_a_limit_exactly(void **state)
{
    (void)state;
    for (enum shape shape = ONE_GROUP; shape <= GRANDCHILDREN; shape++) {
        struct crowd *crowd = gather(shape, THREAD_COUNT, take_until_refused);

        assert_full(crowd->held_bytes);
        disperse(crowd);
    }
}

/* The shares add up to the limit, so no request ever passes it. */
static void churn_within_a_share(struct crowd *crowd, cgm_group group, struct test_pile *pile,
                                 uint64_t *random)
{
    uint64_t share_bytes = MAX_BYTES / crowd->member_count;

    (void)group;
    for (int round = 0; round < 30; round++) {
        size_t size_bytes = share_bytes >> test_random_below(random, 9);

        give_back(crowd, pile);
        while (pile->usable_bytes < share_bytes && take(crowd, pile, size_bytes))
            continue;
    }
}

static void threads_that_keep_to_their_shares_are_never_refused(void **state)
{
    (void)state;
    for (size_t member_count = 4; member_count <= THREAD_COUNT; member_count *= 8) {
        for (enum shape shape = ONE_GROUP; shape <= GRANDCHILDREN; shape++) {
            struct crowd *crowd = gather(shape, member_count, churn_within_a_share);

            assert_true(crowd->refusal_count == 0 || !refusals_are_exact());
            assert_full(crowd->held_bytes);
            disperse(crowd);
        }
    }
}

static void churn_greedily(struct crowd *crowd, cgm_group group, struct test_pile *pile,
                           uint64_t *random)
{
    for (int round = 0; round < 100; round++) {
        give_back(crowd, pile);
        while (take(crowd, pile, (size_t)16 << test_random_below(random, 13)))
            test_require(test_get(group, CGM_CURRENT) <= MAX_BYTES);
    }
}

static void threads_that_fight_over_a_limit_never_pass_it(void **state)
{
    (void)state;
    struct crowd *crowd = gather(GRANDCHILDREN, 16, churn_greedily);

    assert_int_equal(crowd->refusal_count, 16 * 100);
    disperse(crowd);
}

static void twenty_thousand_siblings_of_16_bytes_leave_the_rest_usable(void **state)
{
    (void)state;
    cgm_group parent = new_tenant(MAX_BYTES);
    struct test_pile pile = {0};

    for (int i = 0; i < 20000; i++)
        assert_true(test_pile_add(&pile, new_child(parent), 16));
    assert_int_equal(test_live(parent), 20000 * 16);
    test_pile_fill(&pile, new_child(parent), 16);

    /* One thread needs no membarrier to take back its own stock. */
    assert_int_equal(pile.usable_bytes, MAX_BYTES);
    test_pile_free(&pile);
    assert_int_equal(test_live(parent), 0);
}

static void an_odd_limit_is_met_to_the_byte(void **state)
{
    (void)state;
    cgm_group group = new_tenant(100003);
    struct test_pile pile = {0};

    test_pile_fill(&pile, group, 16);

    assert_int_equal(pile.usable_bytes, 100000);
    assert_fails(cgm_charge(group, 4), -1, ENOMEM);
    assert_ok(cgm_charge(group, 3));
    test_pile_free(&pile);
}

struct doomed {
    cgm_group group;
    _Atomic uint64_t attempts;
    atomic_bool done;
};

static void *ask_for_too_much(void *arg)
{
    struct doomed *doomed = arg;

    while (!load_relaxed(&doomed->done)) {
        test_require(cgm_malloc(doomed->group, 768 * KIB) == NULL);
        add_relaxed(&doomed->attempts, 1);
    }
    return NULL;
}

static void a_doomed_large_request_does_not_crowd_out_a_small_one(void **state)
{
    (void)state;
    /* The large request fills the child on its way up to the parent, which refuses it. */
    cgm_group parent = new_tenant(MAX_BYTES);
    struct doomed doomed = {.group = test_group(parent, 768 * KIB)};
    uint64_t refusal_count = 0;
    assert_ok(cgm_charge(parent, 512 * KIB));
    pthread_t thread = test_thread_start(ask_for_too_much, &doomed);

    for (int round = 0; round < 4000 || load_relaxed(&doomed.attempts) < 2000; round++) {
        void *object = cgm_malloc(doomed.group, round % 2 == 0 ? 16 : 512 * KIB);

        refusal_count += object == NULL;
        free(object);
    }
    doomed.done = true;
    test_thread_join(thread);

    assert_int_equal(refusal_count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_thread_fills_a_group_in_which_256_sleep),
        cmocka_unit_test(one_thread_fills_a_grandparent_under_which_256_sleep),
        cmocka_unit_test(lowering_an_ancestors_max_closes_an_open_stock),
        cmocka_unit_test(even_without_membarrier_a_sleeper_strands_a_bounded_amount),
        cmocka_unit_test(lowering_max_closes_the_stock_of_a_sleeping_thread),
        cmocka_unit_test(racing_threads_fill_a_limit_exactly),
        cmocka_unit_test(threads_that_keep_to_their_shares_are_never_refused),
        cmocka_unit_test(threads_that_fight_over_a_limit_never_pass_it),
        cmocka_unit_test(twenty_thousand_siblings_of_16_bytes_leave_the_rest_usable),
        cmocka_unit_test(an_odd_limit_is_met_to_the_byte),
        cmocka_unit_test(a_doomed_large_request_does_not_crowd_out_a_small_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
