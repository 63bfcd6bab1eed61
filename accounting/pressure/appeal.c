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

/* How long we wait. The supervisor may be stopped, or not be ours. */
#define ANSWER_MS 500
#define PATIENT_ANSWER_MS 3000 /* From one that may tell us to wait. */
#define WAIT_MS 10000          /* In all. A pacer can keep us for longer. */

/* After a refusal we rest from asking for this long, and for as long as we waited in vain. */
#define REST_MS 1000
#define UNHEARD_REST_MS 60000 /* The supervisor is stopped, or watches other processes. */

#define POLL_US 2000
#define RETRY_US 10000 /* A retry looks for dead processes. */

/* Hints, so relaxed. */
static _Atomic uint64_t rested_ms;
static _Atomic uint64_t refused_size_bytes;

/* Without what it inherited, which it has in common with the processes that it is compared to. */
static uint64_t size_with(uint64_t bytes)
{
    return notes_own_usage() + min_u64(bytes, USAGE_MAX_BYTES);
}

/* One that is now only half as large may have become a small process, which gets to wait. */
static bool is_resting(uint64_t bytes)
{
    return notes_request(ledger.self) == CGM_REQUEST_REFUSED &&
           os_coarse_ms() < load_relaxed(&rested_ms) &&
           size_with(bytes) > load_relaxed(&refused_size_bytes) / 2;
}

static void give_up(uint64_t bytes, uint64_t rest_ms)
{
    store_relaxed(&rested_ms, os_coarse_ms() + rest_ms);
    store_relaxed(&refused_size_bytes, size_with(bytes));
    notes_change_request(ledger.self, CGM_REQUEST_ASKED, CGM_REQUEST_REFUSED, 0);
    notes_change_request(ledger.self, CGM_REQUEST_WAITING, CGM_REQUEST_REFUSED, 0);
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

    /* A tenant's limit is the program's own business. */
    if (!ledger_is_shared() || !group_is_within(home, shortage.slot) ||
        (charge->appealed_ms == 0 && is_resting(bytes)))
        return false;

    uint64_t start_us = os_now_us();
    enum role role = notes_role_over(home, false); /* This takes a look at every process. */

    if (charge->appealed_ms == 0) {
        if (!ask(role, bytes, shortage.limit))
            return false;
        notes_role_over(home, true);
        charge->appealed_ms = os_coarse_ms();
    }

    uint64_t end_ms = os_coarse_ms() + (may_wait_for(role) ? PATIENT_ANSWER_MS : ANSWER_MS);

    /* Threads share one request, so another thread may have withdrawn ours. */
    notes_change_request(ledger.self, CGM_REQUEST_NONE, CGM_REQUEST_ASKED, bytes);
    while (notes_request(ledger.self) == CGM_REQUEST_ASKED && os_coarse_ms() < end_ms)
        os_pause_us(POLL_US);

    cgm_request answer = notes_request(ledger.self);
    uint64_t waited_ms = os_coarse_ms() - charge->appealed_ms;
    bool waits = may_wait_for(role) && answer != CGM_REQUEST_ASKED &&
                 answer != CGM_REQUEST_REFUSED && (role == ROLE_PACER || waited_ms < WAIT_MS);

    if (waits) {
        os_pause_us(RETRY_US);
        charge->awaited_limit = (uint8_t)shortage.limit;
        charge->appealed_ms = role == ROLE_PACER ? os_coarse_ms() : charge->appealed_ms;
    } else {
        /* A sandbox cannot find out that its pacer has died. */
        give_up(bytes, answer == CGM_REQUEST_ASKED && (role != ROLE_PACER || os_is_sandboxed())
                           ? UNHEARD_REST_MS
                           : REST_MS + min_u64(waited_ms, WAIT_MS));
        charge->appealed_ms = 0;
    }
    stall_ended(home, start_us);
    return waits;
}

void appeal_withdraw(uint64_t *appealed_ms)
{
    *appealed_ms = 0;
    notes_change_request(ledger.self, CGM_REQUEST_WAITING, CGM_REQUEST_NONE, 0);
    notes_change_request(ledger.self, CGM_REQUEST_ASKED, CGM_REQUEST_NONE, 0);
}
