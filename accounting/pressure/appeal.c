/*
 * appeal.c: puts a request that is about to be refused to the process's supervisor.
 *
 * A refused process often ends within a millisecond, so it stays until the supervisor has seen
 * who it is. That happens once. A supervisor that paces may also tell it to wait, because
 * another job will end and leave room; such a supervisor is asked at most once a second.
 */
#include "accounting/charge.h"
#include "accounting/pressure/stall.h"
#include "accounting/shared/notes.h"
#include "accounting/shared/total.h"
#include "accounting/stock/home.h"
#include "base/hooks.h"
#include "base/os.h"

/* How long we wait for a first answer. The supervisor may be stopped, or not be ours. */
#define ANSWER_MS 500
#define PACER_ANSWER_MS 3000

#define ASK_AGAIN_MS 1000
#define GIVE_WAY_COUNT 2    /* The larger process may take the first room that comes free. */
#define GIVE_WAY_REST_MS 20 /* After it was in vain. A sample costs as much as many refusals. */
#define POLL_US 2000
#define RETRY_US 10000 /* A retry looks for dead processes. */

/* Hints, so relaxed. */
static _Atomic uint64_t refused_ms;
static _Atomic uint64_t in_vain_ms;

static void give_up(void)
{
    notes_change_request(ledger.self, CGM_REQUEST_ASKED, CGM_REQUEST_REFUSED, 0);
    notes_change_request(ledger.self, CGM_REQUEST_WAITING, CGM_REQUEST_REFUSED, 0);
    store_relaxed(&refused_ms, os_coarse_ms());
}

/*
 * A supervisor holds back its sample until the process that has just filled the budget has been
 * refused. Returns whether one came. A shortage in the total is from such a sample already.
 */
static bool give_way(struct shortage shortage, uint64_t bytes)
{
    return (shortage.limit != CGM_REFUSED_BY_MAX || shortage.missing_bytes == 0) &&
           this_home.is_supervised && total_of(ROOT_GROUP).sampled_ms != 0 &&
           os_coarse_ms() - load_relaxed(&in_vain_ms) >= GIVE_WAY_REST_MS &&
           notes_has_larger_heap(bytes) && total_ask(home_slot(), bytes, shortage.limit);
}

/* False if there is no point in asking. */
static bool ask(enum role role, uint64_t bytes, cgm_refusal limit)
{
    notes_name_limit(limit);
    if (role == ROLE_PACER && os_coarse_ms() - load_relaxed(&refused_ms) >= ASK_AGAIN_MS)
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
    if (!ledger_is_shared() || !group_is_within(home, shortage.slot) || os_is_sandboxed())
        return false;
    if (*patience_ms == 0 && charge->way_count < GIVE_WAY_COUNT && give_way(shortage, bytes)) {
        charge->way_count++;
        charge->way_limit = (uint8_t)shortage.limit;
        return true;
    }
    if (*patience_ms == 0 && charge->way_count == GIVE_WAY_COUNT)
        store_relaxed(&in_vain_ms, os_coarse_ms());

    /* Finding the supervisor takes a look at every process. */
    if (*patience_ms == 0 && os_coarse_ms() - load_relaxed(&refused_ms) < ASK_AGAIN_MS &&
        notes_request(ledger.self) == CGM_REQUEST_REFUSED)
        return false;

    uint64_t start_us = os_now_us();
    enum role role = notes_role_over(home, false);

    if (*patience_ms == 0) {
        if (!ask(role, bytes, shortage.limit))
            return false;
        notes_role_over(home, true);
        *patience_ms = os_coarse_ms() + (role == ROLE_PACER ? PACER_ANSWER_MS : ANSWER_MS);
    }

    /* Threads share one request, so another thread may have withdrawn ours. */
    notes_change_request(ledger.self, CGM_REQUEST_NONE, CGM_REQUEST_ASKED, bytes);
    while (notes_request(ledger.self) == CGM_REQUEST_ASKED && os_coarse_ms() < *patience_ms)
        os_sleep_us(POLL_US);

    cgm_request answer = notes_request(ledger.self);

    if (role != ROLE_PACER || answer == CGM_REQUEST_ASKED || answer == CGM_REQUEST_REFUSED) {
        give_up();
        stall_ended(home, start_us);
        return false;
    }
    os_sleep_us(RETRY_US);
    stall_ended(home, start_us);
    *patience_ms = os_coarse_ms() + PACER_ANSWER_MS;
    return true;
}

void appeal_withdraw(uint64_t *patience_ms)
{
    *patience_ms = 0;
    notes_change_request(ledger.self, CGM_REQUEST_WAITING, CGM_REQUEST_NONE, 0);
    notes_change_request(ledger.self, CGM_REQUEST_ASKED, CGM_REQUEST_NONE, 0);
}
