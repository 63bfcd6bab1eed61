/*
 * total.h: all that a group's processes really hold, as their supervisors last saw it.
 *
 * Only a supervisor can measure that. Between its samples, each process claims its heap's growth,
 * and so adds to what is expected. The expectation only says when to ask for a new sample.
 * A total that nobody renews lapses, so a supervisor that was killed or stopped refuses nothing.
 */
#ifndef ACCOUNTING_SHARED_TOTAL_H
#define ACCOUNTING_SHARED_TOTAL_H

#include "accounting/ledger/group.h"

/* All zeros if there is none. */
struct total {
    uint64_t bytes;
    uint64_t expected_bytes;
    uint64_t sampled_ms;
    uint64_t heap_count;
};

/* The caller holds a row on the group or below it. */
void total_publish(uint32_t slot, const cgm_total *total);
uint64_t total_claimed(uint32_t slot);
struct total total_of(uint32_t slot);

/* Adds to what is expected, unless that would pass the limit. */
bool total_try_claim(uint32_t slot, uint64_t bytes, uint64_t limit_bytes);

/* Waits for a sample that is good enough to decide on `bytes`. False if nobody answers. */
bool total_ask(uint32_t home, uint64_t bytes);

#endif
