/* payment.h: how a tenant with slabs of its own pays for their pages. It serves payer.h's calls. */
#ifndef ALLOC_OBJECT_PAYMENT_H
#define ALLOC_OBJECT_PAYMENT_H

#include "accounting/charge.h"
#include "alloc/slab/payer.h"

/* Once, at start-up. */
void payments_start(void);

/* The slot of the nearest group with a footprint.max, from the owner's up, or 0. */
uint32_t owner_limited_level(owner_id owner);

/* Gives back what a payer without a limit has paid ahead. */
void payment_return_credit(owner_id payer);

/* For a span whose owner changes. The second takes the first back, and cannot fail. */
bool span_change_payer(const struct span *span, owner_id from, owner_id to, cgm_refusal *refusal);
void span_restore_payer(const struct span *span, owner_id from, owner_id to);

/* The request for which this thread is fetching memory, and the last payment that was refused. */
struct payment {
    const struct charge *charge; /* NULL: no limit may be passed. */
    uint32_t refuser;
    uint64_t refused_bytes;
};

INTERNAL THREAD_LOCAL struct payment this_payment;

#endif
