/* One thread makes random calls, and the model predicts every result. CGM_TEST_SEED varies them. */
#include "tests/model/calls.h"
#include "tests/support/test.h"

static void every_success_and_refusal_is_as_the_model_predicts(void **state)
{
    (void)state;
    static uint8_t data[8 * KIB];
    uint64_t random = test_seed();
    struct model_tally total = {0};

    for (int round = 0; round < 200; round++) {
        for (size_t i = 0; i < sizeof(data); i++)
            data[i] = (uint8_t)test_random(&random);
        struct model_tally tally = model_run_calls(data, sizeof(data));

        total.granted_count += tally.granted_count;
        total.refused_count += tally.refused_count;
    }

    /* A run that is always refused, or never, would prove little. */
    assert_in_range(total.granted_count, 20000, UINT64_MAX);
    assert_in_range(total.refused_count, 20000, UINT64_MAX);
}

static void input_may_end_in_the_middle_of_a_call(void **state)
{
    (void)state;
    uint8_t data[64];
    uint64_t random = test_seed();
    for (size_t i = 0; i < sizeof(data); i++)
        data[i] = (uint8_t)test_random(&random);

    for (size_t size = 0; size <= sizeof(data); size++)
        model_run_calls(data, size);

    assert_int_equal(cgm_self(), cgm_home());
    assert_fails(cgm_next_child(cgm_home(), 0), 0, ECHILD);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_success_and_refusal_is_as_the_model_predicts),
        cmocka_unit_test(input_may_end_in_the_middle_of_a_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
