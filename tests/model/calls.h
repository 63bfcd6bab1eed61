/* calls.h: turns any bytes into calls, and checks each result against the model. */
#ifndef TESTS_MODEL_CALLS_H
#define TESTS_MODEL_CALLS_H

#include <stddef.h>
#include <stdint.h>

struct model_tally {
    uint64_t granted_count;
    uint64_t refused_count;
};

/*
 * Aborts at the first result that the model did not predict. Leaves no group or
 * object behind, so a fuzzer may call it again and again. For one thread at a
 * time, whose home group must have no limit.
 */
struct model_tally model_run_calls(const uint8_t *data, size_t size);

#endif
