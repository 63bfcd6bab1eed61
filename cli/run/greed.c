#include "cli/run/greed.h"

#include "cli/common/numbers.h"
#include "cli/run/machine.h"

#define FACTOR 2 /* How many times as large the other must be. */
#define GROWTH_BYTES (MIB / 4)
#define PERIOD_MS 1500

/*
 * Near the limit, each step of the large one takes a measurement, which can be slow. This is less
 * than the library waits, so that we see whom it refuses.
 */
#define WAIT_MS 8000

/*
 * The largest size of a process that grew or asked, in this period and in the last. It outlasts
 * the process and its memory, so that those who wait get to try again once there is room.
 */
static uint64_t greedy_bytes[2];
static uint64_t period_ms; /* When it began. A gap in our glances ends only one. */

void greed_observe(void)
{
    uint64_t now_ms = machine_now_ms();

    if (now_ms - period_ms >= PERIOD_MS) {
        greedy_bytes[1] = greedy_bytes[0];
        greedy_bytes[0] = 0;
        period_ms = now_ms;
    }
    FOR_EACH_DESCENDANT (each) {
        uint64_t bytes = tree_size_of(each);
        bool has_asked = each->member.request == CGM_REQUEST_ASKED;
        bool is_greedy =
            has_asked || each->member.wants_sample || bytes >= each->settled_bytes + GROWTH_BYTES;

        each->asked_ms = has_asked ? now_ms : each->asked_ms;
        each->settled_bytes = is_greedy ? bytes : lesser(bytes, each->settled_bytes);
        greedy_bytes[0] = greater(greedy_bytes[0], is_greedy ? bytes : 0);
    }
}

bool greed_outweighs(const struct process *asker)
{
    return greater(greedy_bytes[0], greedy_bytes[1]) / FACTOR >
               tree_size_of(asker) + asker->member.request_bytes &&
           machine_now_ms() - asker->asked_ms < WAIT_MS;
}
