/*
 * appeal.c: puts a request that is about to be refused to the process's supervisor.
 *
 * A refused process often ends within a millisecond, so it stays until the supervisor has seen
 * who it is. A supervisor that paces, or is `cgmalloc run`, may also tell it to wait, because
 * another process will leave room. Any other is asked only once.
 */
#include "accounting/charge.h"
#include "accounting/pressure/stall.h"
#include "accounting/shared/notes.h"
#include "accounting/stock/home.h"
#include "base/hooks.h"
#include "base/os.h"
#include "base/resident.h"

/* How long we wait. The supervisor may be stopped, or not be ours. A pacer's answer renews it. */
#define ANSWER_MS 500
#define PATIENCE_MS 3000

/* After a refusal we rest from asking, unless the process would now be only half as large. */
#define REST_MS 1000
#define REST_FACTOR 10 /* And this many times as long as the answer took, or did not come. */

#define POLL_US 2000
#define RETRY_US 10000 /* A retry looks for dead processes. */

/* Hints, so relaxed. */
static _Atomic uint64_t rested_ms;
static _Atomic uint64_t refused_size_bytes;

static uint64_t size_with(uint64_t bytes)
{
    return resident_bytes() + min_u64(bytes, USAGE_MAX_BYTES);
}

static void rest(uint64_t waited_ms, uint64_t bytes)
{
    store_relaxed(&rested_ms,
                  os_coarse_ms() + REST_MS + REST_FACTOR * min_u64(waited_ms, PATIENCE_MS));
    store_relaxed(&refused_size_bytes, size_with(bytes));
}

static bool is_resting(uint64_t bytes)
{
    return notes_request(ledger.self) == CGM_REQUEST_REFUSED &&
           os_coarse_ms() < load_relaxed(&rested_ms) &&
           size_with(bytes) > load_relaxed(&refused_size_bytes) / 2;
}

static bool may_wait_for(enum role role)
{
    return role == ROLE_PACER || (role == ROLE_SUPERVISOR && this_home.is_supervised);
}

/* False if there is no point in asking. */
static bool ask(enum role role, uint64_t bytes, cgm_refusal limit)
{
    notes_name_limit(limit);
    if (may_wait_for(role))
        notes_change_request(ledger.self, CGM_REQUEST_REFUSED, CGM_REQUEST_NONE, 0);
    if (role != ROLE_NONE)
        notes_change_request(ledger.self, CGM_REQUEST_NONE, CGM_REQUEST_ASKED, bytes);
    return role != ROLE_NONE && notes_request(ledger.self) != CGM_REQUEST_REFUSED;
}

bool appeal(struct charge *charge, struct shortage shortage)
{
    uint32_t home = home_slot();
    uint64_t bytes = charge->counter.bytes;
    uint64_t *patience_ms = &charge->patience_ms;

    /* A tenant's limit is the program's own business. A filter might kill us for waiting. */
    if (!ledger_is_shared() || !group_is_within(home, shortage.slot) || os_is_sandboxed() ||
        (*patience_ms == 0 && is_resting(bytes)))
        return false;

    uint64_t start_us = os_now_us();
    enum role role = notes_role_over(home, false); /* This takes a look at every process. */

    if (*patience_ms == 0) {
        if (!ask(role, bytes, shortage.limit))
            return false;
        notes_role_over(home, true);
        *patience_ms = os_coarse_ms() + (may_wait_for(role) ? PATIENCE_MS : ANSWER_MS);
    }

    /* Threads share one request, so another thread may have withdrawn ours. */
    notes_change_request(ledger.self, CGM_REQUEST_NONE, CGM_REQUEST_ASKED, bytes);
    while (notes_request(ledger.self) == CGM_REQUEST_ASKED && os_coarse_ms() < *patience_ms)
        os_sleep_us(POLL_US);

    cgm_request answer = notes_request(ledger.self);
    bool waits = may_wait_for(role) && answer != CGM_REQUEST_ASKED &&
                 answer != CGM_REQUEST_REFUSED &&
                 (role == ROLE_PACER || os_coarse_ms() < *patience_ms);

    if (waits) {
        os_sleep_us(RETRY_US);
        charge->awaited_limit = (uint8_t)shortage.limit;
        *patience_ms = role == ROLE_PACER ? os_coarse_ms() + PATIENCE_MS : *patience_ms;
    } else {
        rest((os_now_us() - start_us) / 1000, bytes);
        notes_change_request(ledger.self, CGM_REQUEST_ASKED, CGM_REQUEST_REFUSED, 0);
        notes_change_request(ledger.self, CGM_REQUEST_WAITING, CGM_REQUEST_REFUSED, 0);
        *patience_ms = 0;
    }
    stall_ended(home, start_us);
    return waits;
}

void appeal_withdraw(uint64_t *patience_ms)
{
    *patience_ms = 0;
    notes_change_request(ledger.self, CGM_REQUEST_WAITING, CGM_REQUEST_NONE, 0);
    notes_change_request(ledger.self, CGM_REQUEST_ASKED, CGM_REQUEST_NONE, 0);
}
