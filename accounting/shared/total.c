#include "accounting/shared/total.h"

#include "accounting/shared/notes.h"
#include "base/os.h"

/* A supervisor that is silent for so long refuses nothing. On a loaded machine, it can be slow. */
#define LAPSE_MS 5000
#define POLL_MIN_US 50
#define POLL_MAX_US 2000

/* NOTE_SAMPLE is the time of the sample << COUNT_BITS | the count of heaps. */
#define COUNT_BITS 16
#define COUNT_MAX ((1U << COUNT_BITS) - 1)

/*
 * Two notes are pairs of counts of pages, so that each pair changes at once. NOTE_TOTAL is the
 * total and what is promised. NOTE_CLAIMS is all that was ever claimed and how much of that a
 * sample has seen, both of which wrap.
 */
static uint64_t pair_of(uint32_t first, uint32_t second)
{
    return (uint64_t)first << 32 | second;
}

static uint32_t first_of(uint64_t pair)
{
    return (uint32_t)(pair >> 32);
}

static uint32_t pages_in(uint64_t bytes)
{
    return (uint32_t)min_u64(bytes / PAGE_BYTES + (bytes % PAGE_BYTES != 0), INT32_MAX);
}

static uint64_t expected_bytes(uint64_t total, uint64_t claims)
{
    uint32_t unseen = first_of(claims) - (uint32_t)claims;

    return ((uint64_t)first_of(total) + (uint32_t)total + unseen) * PAGE_BYTES;
}

uint64_t total_claimed(uint32_t slot)
{
    return first_of(load_acquire(&ledger_annex(slot)->notes[NOTE_CLAIMS]));
}

void total_publish(uint32_t slot, const cgm_total *total)
{
    _Atomic uint64_t *notes = ledger_annex(slot)->notes;
    uint64_t claims = load_relaxed(&notes[NOTE_CLAIMS]);
    uint32_t seen = (uint32_t)total->claimed;

    store_relaxed(&notes[NOTE_TOTAL], pair_of(pages_in(total->bytes), pages_in(total->promised)));
    store_relaxed(&notes[NOTE_SAMPLE],
                  os_coarse_ms() << COUNT_BITS | min_u64(total->heap_count, COUNT_MAX));

    /* Another supervisor may have seen more. Last, so that no claim goes before its sample. */
    while (first_of(claims) - seen < first_of(claims) - (uint32_t)claims &&
           !atomic_compare_exchange_weak(&notes[NOTE_CLAIMS], &claims,
                                         pair_of(first_of(claims), seen)))
        continue;
}

struct total total_of(uint32_t slot)
{
    const _Atomic uint64_t *notes = ledger_annex(slot)->notes;
    uint64_t sample = ledger_is_shared() ? load_relaxed(&notes[NOTE_SAMPLE]) : 0;

    /* After Ctrl-Z, a process that was told to wait may wake before its supervisor. */
    if (sample == 0 || (os_coarse_ms() - (sample >> COUNT_BITS) > LAPSE_MS &&
                        notes_request(ledger.self) != CGM_REQUEST_WAITING))
        return (struct total){0};

    uint64_t claims = load_acquire(&notes[NOTE_CLAIMS]);
    uint64_t total = load_relaxed(&notes[NOTE_TOTAL]);

    return (struct total){(uint64_t)first_of(total) * PAGE_BYTES, expected_bytes(total, claims),
                          sample >> COUNT_BITS, max_u64(sample & COUNT_MAX, 1)};
}

bool total_try_claim(uint32_t slot, uint64_t bytes, uint64_t limit_bytes)
{
    _Atomic uint64_t *notes = ledger_annex(slot)->notes;
    uint64_t claims = load_acquire(&notes[NOTE_CLAIMS]);

    while (bytes <=
           sub_or_zero(limit_bytes, expected_bytes(load_relaxed(&notes[NOTE_TOTAL]), claims))) {
        if (atomic_compare_exchange_weak(&notes[NOTE_CLAIMS], &claims,
                                         claims + pair_of(pages_in(bytes), 0)))
            return true;
    }
    return false;
}

/*
 * The threads of a process share one flag, and any wish that is made after a thread has come will
 * do for it. That wish has been answered if the flag is clear, or has been set again.
 */
bool total_ask(uint32_t home, uint64_t bytes)
{
    static _Atomic uint32_t wish_count;
    static _Atomic bool is_unheard; /* A wish that timed out stays, and nobody waits behind it. */
    uint64_t looked_ms = os_coarse_ms();
    uint64_t deadline_ms = looked_ms + (load_relaxed(&is_unheard) ? 0 : LAPSE_MS);
    uint32_t first_count = load_acquire(&wish_count);
    uint32_t last_wishes = 0;
    bool is_heard = false;

    for (uint64_t poll_us = POLL_MIN_US;; poll_us = min_u64(poll_us + poll_us / 2, POLL_MAX_US)) {
        uint32_t wishes = load_acquire(&wish_count) - first_count;
        bool was_clear =
            notes_edit_request(ledger.self, REQUEST_WANTS_SAMPLE, 0,
                               wishes == 0 ? REQUEST_WANTS_SAMPLE : 0, wishes == 0 ? bytes : 0);

        is_heard = wishes > 1 || (wishes == 1 && was_clear);
        if (wishes != last_wishes)
            deadline_ms = os_coarse_ms() + LAPSE_MS;
        last_wishes = wishes;
        if (wishes == 0 && was_clear) {
            last_wishes = 1;
            atomic_fetch_add(&wish_count, 1);
            deadline_ms = notes_role_over(home, true) != ROLE_NONE ? os_coarse_ms() + LAPSE_MS : 0;
        }
        if (os_coarse_ms() - looked_ms >= LAPSE_MS / 2) /* Ctrl-Z stops the supervisor too. */
            deadline_ms += os_coarse_ms() - looked_ms;
        looked_ms = os_coarse_ms();
        if (is_heard || looked_ms >= deadline_ms)
            break;
        os_pause_us(poll_us);
    }
    store_relaxed(&is_unheard, !is_heard);
    return is_heard;
}
