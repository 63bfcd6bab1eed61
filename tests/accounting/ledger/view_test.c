/* Viewing a ledger: the figures that a member would read, from a file that is not trusted. */
#include "tests/accounting/ledger/jobs.h"

#include "accounting/ledger/row.h"

#include <fcntl.h>
#include <sys/mman.h>

static uint64_t job_view(const struct job *job)
{
    (void)job;
    unsetenv("CGMALLOC_LEDGER");
    return cgm_view_ledger(ledger_path) == 0 ? 0 : (uint64_t)errno;
}

static void a_view_has_the_figures_that_reaping_would_leave(void **state)
{
    static const cgm_key keys[] = {CGM_CURRENT, CGM_EXPLICIT,  CGM_UNMANAGED,  CGM_PEAK,
                                   CGM_MAX,     CGM_FOOTPRINT, CGM_EVENTS_OOM, CGM_PERSISTENT};
    static const char *const paths[] = {"/", "kept", "kept/inherited"};
    struct actor *member = actor_join(NULL);
    struct actor *dead = actor_join(NULL);
    struct actor *viewer = actor_start();

    (void)state;
    make_group(member, "kept", 32 * MIB);
    assert_int_equal(ask(dead, job_create, .path = "kept/inherited"), 0);
    assert_true(ask(dead, job_hold, .path = "kept/inherited", .value = 2 * MIB));
    ask(actor_fork(dead), job_join);
    assert_int_equal(ask(dead, job_create, .path = "kept/gone"), 0);
    assert_true(ask(dead, job_hold, .path = "kept/gone", .value = 8 * MIB));
    assert_int_equal(ask(member, job_create, .path = "kept/removed"), 0);
    assert_true(ask(member, job_hold, .path = "kept/removed", .value = MIB));
    assert_int_equal(ask(member, job_remove, .path = "kept/removed"), 0);
    assert_int_equal(ask(member, job_charge, .path = "kept", .value = 100), 0);
    ask(member, job_set, .path = "kept", .key = CGM_UNMANAGED, .value = 5000);
    assert_false(ask(member, job_hold, .path = "kept", .value = 64 * MIB));
    actor_kill(dead);

    uint64_t digest = file_digest(ledger_path);

    assert_int_equal(ask(viewer, job_view), 0);
    assert_int_equal(file_digest(ledger_path), digest);
    assert_int_equal(ask(viewer, job_find, .path = "kept/gone"), 0);
    assert_int_equal(ask(viewer, job_find, .path = "kept/removed"), 0);
    assert_in_range(usage_of(viewer, "kept"), 3 * MIB, 4 * MIB);
    for (size_t p = 0; p < ARRAY_COUNT(paths); p++) {
        assert_int_equal(ask(viewer, job_find, .path = paths[p]),
                         ask(member, job_find, .path = paths[p]));
        for (size_t k = 0; k < ARRAY_COUNT(keys); k++) {
            /* Reaping counts inherited bytes twice for a moment, which can raise a peak. */
            uint64_t real = ask(member, job_get, .path = paths[p], .key = keys[k]);
            uint64_t slack = keys[k] == CGM_PEAK ? 3 * MIB : 0;

            assert_in_range(ask(viewer, job_get, .path = paths[p], .key = keys[k]),
                            sub_or_zero(real, slack), real);
        }
    }
}

static uint64_t job_view_as_member(const struct job *job)
{
    (void)job;
    return cgm_view_ledger(ledger_path) == 0 ? 0 : (uint64_t)errno;
}

static void a_process_that_holds_anything_cannot_view(void **state)
{
    struct actor *viewer = actor_start();

    (void)state;
    assert_int_equal(ask(actor_join(NULL), job_view_as_member), EBUSY);
    assert_int_equal(ask(viewer, job_view), 0);
    assert_true(ask(viewer, job_hold, .value = 100));
    assert_int_equal(ask(viewer, job_view), EBUSY);
}

static void a_failed_view_keeps_the_last_one(void **state)
{
    struct actor *viewer = actor_start();
    struct actor *member = actor_join(NULL);

    (void)state;
    make_group(member, "kept", MIB);
    actor_kill(member);
    assert_int_equal(ask(viewer, job_view), 0);
    assert_ok(truncate(ledger_path, 5000));
    assert_int_equal(ask(viewer, job_view), EBADMSG);
    assert_int_equal(ask(viewer, job_get, .path = "kept", .key = CGM_MAX), MIB);
}

static void visit(cgm_group group)
{
    char text[4096];
    uint64_t at_max = 0;

    test_require(cgm_path(group, text, sizeof(text)) > 0);
    for (const char *at = text; *at != '\0'; at++)
        test_require((unsigned char)*at >= ' ');
    test_require(cgm_read(group, "memory.stat", text, sizeof(text)) > 0);
    test_require(cgm_get(group, CGM_AT_MAX, &at_max) == 0 &&
                 at_max <= option_highest(OPTION_AT_MAX));
    for (cgm_group child = 0; (child = cgm_next_child(group, child)) != 0;)
        visit(child);
}

/* Answers with how many of `value` views succeeded. */
static uint64_t job_view_and_walk(const struct job *job)
{
    uint64_t count = 0;

    for (uint64_t i = 0; i < job->value; i++) {
        uint64_t error = job_view(job);

        test_require(error == 0 || error == EBADMSG);
        count += error == 0;
        visit(cgm_root());
    }
    return count;
}

static struct actor *make_tree(void)
{
    static const char *const paths[] = {"a", "a/b", "a/b/c", "a/d", "e", "e/f"};
    struct actor *member = actor_join(NULL);

    for (size_t i = 0; i < ARRAY_COUNT(paths); i++) {
        make_group(member, paths[i], 64 * MIB);
        assert_true(ask(member, job_hold, .path = paths[i], .value = 100000));
    }
    return member;
}

static uint64_t job_move_version_for_ever(const struct job *job)
{
    for (job_join(job);;)
        txn_fence();
    return 0;
}

/* A version that keeps moving hides the damage from the check, so the copy alone must cope. */
static void no_damage_harms_a_viewer(void **state)
{
    struct actor *viewer = actor_start();
    struct ledger_file *file;
    uint64_t random = 1;

    (void)state;
    make_tree();

    int descriptor = open(ledger_path, O_RDWR);

    file = mmap(NULL, sizeof(*file), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    for (int round = 0; round < 600; round++) {
        uint32_t *words[24];
        uint32_t before[24];
        size_t count = 1 + test_random(&random) % ARRAY_COUNT(words);

        if (round == 300) {
            struct actor *mover = actor_join(NULL);

            tell(mover, job_move_version_for_ever);
        }
        for (size_t i = 0; i < count; i++) {
            uint64_t pick = test_random(&random);

            words[i] = pick % 4 != 0 ? (uint32_t *)file->groups + pick / 4 % (8 * 96)
                                     : (uint32_t *)file->rows + pick / 4 % (10 * 12);
            before[i] = *words[i];
            *words[i] = (uint32_t)test_random(&random) >> (pick >> 60 < 8 ? 29 : 0);
        }
        ask(viewer, job_view_and_walk, .value = 1);
        while (count-- > 0)
            *words[count] = before[count];
    }
    assert_int_equal(ask(viewer, job_view_and_walk, .value = 1), 1);
    munmap(file, sizeof(*file));
}

static uint64_t job_churn_for_ever(const struct job *job)
{
    for (cgm_group parent = job_group(job);;)
        cgm_remove(cgm_create(parent, "brief", 0));
    return 0;
}

static void a_ledger_that_never_stands_still_can_be_viewed(void **state)
{
    struct actor *viewer = actor_start();
    struct actor *member = make_tree();
    uint64_t usage = usage_of(member, "a");

    (void)state;
    tell(actor_join(NULL), job_churn_for_ever, .path = "e");
    for (int round = 0; round < 100; round++) {
        assert_int_equal(ask(viewer, job_view_and_walk, .value = 1), 1);
        assert_int_equal(usage_of(viewer, "a"), usage);
    }
}

static uint64_t job_truncate_for_ever(const struct job *job)
{
    (void)job;
    while (truncate(ledger_path, 300000) == 0 &&
           truncate(ledger_path, sizeof(struct ledger_file)) == 0)
        continue;
    return 0;
}

static void truncation_under_a_viewer_raises_no_signal(void **state)
{
    (void)state;
    actor_kill(make_tree());
    assert_ok(truncate(ledger_path, 300000));
    tell(actor_start(), job_truncate_for_ever);
    ask(actor_start(), job_view_and_walk, .value = 500);
    assert_string_equal(stage_errors(), "");
}

static uint64_t job_make_colliding_names(const struct job *job)
{
    for (unsigned made = 0, number = 0; made < job->value; number++) {
        char name[CGM_NAME_MAX + 1] = {0};
        uint64_t hash = ROOT_GROUP;

        memcpy(name, "name----", 8);
        for (size_t i = 0; i < 6; i++)
            name[2 + i] = (char)('A' + (number >> 5 * i & 31));
        for (size_t i = 0; i < NAME_WORDS; i++) {
            uint64_t word;

            memcpy(&word, name + 8 * i, sizeof(word));
            hash = (hash ^ word) * GOLDEN_RATIO_64;
            hash ^= hash >> 32;
        }
        if (hash % NAME_BUCKETS == 0)
            made += cgm_create(cgm_root(), name, CGM_PERSIST) != 0;
    }
    return 0;
}

static void names_that_were_chosen_to_collide_are_refused(void **state)
{
    (void)state;
    ask(actor_join(NULL), job_make_colliding_names, .value = 256);
    assert_int_equal(ask(actor_start(), job_view), EBADMSG);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        stage_test(a_view_has_the_figures_that_reaping_would_leave),
        stage_test(a_process_that_holds_anything_cannot_view),
        stage_test(a_failed_view_keeps_the_last_one),
        stage_test(no_damage_harms_a_viewer),
        stage_test(a_ledger_that_never_stands_still_can_be_viewed),
        stage_test(truncation_under_a_viewer_raises_no_signal),
        stage_test(names_that_were_chosen_to_collide_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
