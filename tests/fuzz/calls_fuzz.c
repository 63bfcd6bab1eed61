/* Sequences of calls, against the reference model. Input: any bytes. */
#include "tests/fuzz/fuzz.h"
#include "tests/model/calls.h"
#include "tests/support/invariants.h"

/* The checkers walk the whole page map, which takes longer than most inputs do. */
#define INPUTS_PER_CHECK 16

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static unsigned input_count;

    model_run_calls(data, size);
    if (input_count++ % INPUTS_PER_CHECK == 0)
        test_require_invariants();
    return 0;
}
