/*
 * A ledger that release 0.1.0 wrote must open whole in every later release.
 *
 * Never regenerate format1.txt, and use nothing from accounting/ledger/format.h here: both stand
 * for files on users' machines.
 */
#include "tests/accounting/ledger/jobs.h"

#include <fcntl.h>

#define CAFE "ci/caf\xc3\xa9 \xe2\x98\x95"
#define LONGEST "0123456789012345678901234567890123456789012345678901234567890123456789012345678"

/* After comments, a line with the file's size; then lines of an offset and 64-bit words. */
static void expand_fixture(void)
{
    FILE *fixture = fopen(CGM_TEST_FIXTURE, "r");
    int descriptor = open(ledger_path, O_WRONLY | O_CREAT, 0600);
    char line[256];

    assert_non_null(fixture);
    while (fgets(line, sizeof(line), fixture) != NULL) {
        if (line[0] == '#')
            continue;

        char *at = line;
        off_t offset = (off_t)strtoull(line, &at, 16);

        if (*at++ != ':') {
            assert_ok(ftruncate(descriptor, offset));
            continue;
        }
        for (; *at == ' '; offset += (off_t)sizeof(uint64_t)) {
            uint64_t word = strtoull(at, &at, 16);

            assert_int_equal(pwrite(descriptor, &word, sizeof(word), offset), sizeof(word));
        }
    }
    fclose(fixture);
    close(descriptor);
}

static const struct {
    const char *path;
    cgm_key key;
    uint64_t value;
} facts[] = {
    {"/", CGM_MAX, CGM_UNLIMITED},
    {"/", CGM_EVENTS_OOM_KILL, 5},
    {"ci", CGM_MIN, 1001},
    {"ci", CGM_LOW, 2002},
    {"ci", CGM_HIGH, (uint64_t)6 << 30},
    {"ci", CGM_MAX, (uint64_t)8 << 30},
    {"ci", CGM_RESERVE, 5005},
    {"ci", CGM_PEAK, ((uint64_t)5 << 30) + 777},
    {"ci", CGM_PERSISTENT, 1},
    {"ci", CGM_RECURSIVE_PROTECTION, 1},
    {"ci", CGM_THROTTLE, 0},
    {"ci", CGM_EVENTS_LOW, 1},
    {"ci", CGM_EVENTS_HIGH, 2},
    {"ci", CGM_EVENTS_MAX, 3},
    {"ci", CGM_EVENTS_OOM, 4},
    {"ci", CGM_EVENTS_OOM_KILL, 5},
    {"ci", CGM_EVENTS_OOM_GROUP_KILL, 6},
    {"ci", CGM_LOCAL_EVENTS_OOM, 0},
    {"ci/job", CGM_LOCAL_EVENTS_LOW, 1},
    {"ci/job", CGM_LOCAL_EVENTS_OOM_GROUP_KILL, 6},
    {"ci/job", CGM_MAX, 64 * MIB},
    {"ci/job", CGM_OOM_GROUP, 1},
    {"ci/job", CGM_AT_MAX, CGM_AT_MAX_REFUSE},
    {CAFE, CGM_AT_MAX, CGM_AT_MAX_COUNT},
    {CAFE, CGM_THROTTLE, 1},
    {"held", CGM_PERSISTENT, 0},
    {"held/" LONGEST, CGM_MAX, 0},
};

static void a_format_1_ledger_keeps_its_groups_settings_and_events(void **state)
{
    (void)state;
    expand_fixture();

    struct actor *actor = actor_join("ci/job");

    for (size_t i = 0; i < ARRAY_COUNT(facts); i++)
        assert_int_equal(ask(actor, job_get, .path = facts[i].path, .key = facts[i].key),
                         facts[i].value);
    assert_int_equal(ask(actor, job_fill, .value = MIB), 64 * MIB);
}

static uint64_t job_next_child(const struct job *job)
{
    return cgm_next_child(job_group(job), job->value);
}

static void a_format_1_ledger_keeps_its_handles_and_their_order(void **state)
{
    (void)state;
    expand_fixture();

    struct actor *actor = actor_join(NULL);

    assert_int_equal(ask(actor, job_find, .path = "ci/job"), 0x300003);
    assert_int_equal(ask(actor, job_next_child, .path = "ci"), 0x300003);
    assert_int_equal(ask(actor, job_next_child, .path = "ci", .value = 0x300003),
                     ask(actor, job_find, .path = CAFE));
    assert_int_equal(ask(actor, job_create, .path = "ci/job"), EEXIST);
    assert_int_equal(ask(actor, job_create, .path = "ci/new"), 0);
    assert_true(ask(actor, job_find, .path = "ci/new") >
                ask(actor, job_find, .path = "held/" LONGEST));
}

/* The fixture's two processes were killed, one of them in the middle of a charge. */
static void a_format_1_ledgers_dead_are_reaped(void **state)
{
    (void)state;
    expand_fixture();

    struct actor *actor = actor_join(NULL);

    assert_nothing_left(actor);
    assert_int_equal(ask(actor, job_find, .path = "passing"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        stage_test(a_format_1_ledger_keeps_its_groups_settings_and_events),
        stage_test(a_format_1_ledger_keeps_its_handles_and_their_order),
        stage_test(a_format_1_ledgers_dead_are_reaped),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
