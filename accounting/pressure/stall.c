#include "accounting/pressure/stall.h"

#include "accounting/stock/obj_cgroup.h"
#include "accounting/stock/task.h"
#include "accounting/stock/thread_stock.h"
#include "base/os.h"

/* As in the kernel, each period moves the averages towards the share of it that was lost. */
#define PERIOD_MS 2000
#define PERIOD_US (PERIOD_MS * UINT64_C(1000))
#define FORGOTTEN_PERIODS 2000 /* After so many, even the slowest average prints as zero. */

/* A delay is counted as it begins. A note that is further ahead is from before a reboot. */
#define AHEAD_MAX_US (5 * PERIOD_US)

/* NOTE_STALL_AVERAGES packs three fractions of WHOLE. */
#define AVERAGE_BITS 21
#define AVERAGE_MASK ((1U << AVERAGE_BITS) - 1)
#define WHOLE (1U << 20)

static const struct window {
    unsigned seconds;
    uint32_t kept; /* WHOLE * exp(-2 / seconds). */
} windows[] = {{10, 858501}, {60, 1014199}, {300, 1041609}};

/* NOTE_STALL_MARK says how far the averages have got: a period << 32 | the total until then. */
static uint64_t mark_of(uint64_t time_us, uint64_t total_us)
{
    return time_us / PERIOD_US << 32 | (uint32_t)(total_us / 1000);
}

/* What was lost between the two marks began in the period of the first. */
static uint64_t advance(uint64_t averages, uint64_t from, uint64_t to)
{
    uint64_t lost_ms = (uint32_t)(to - from);
    uint64_t periods =
        min_u64(sub_or_zero(to >> 32, from >> 32), lost_ms / PERIOD_MS + FORGOTTEN_PERIODS);

    for (; periods > 0 && (averages | lost_ms) != 0; periods--) {
        uint64_t sample_ms = min_u64(lost_ms, PERIOD_MS);
        uint64_t next = 0;

        for (unsigned i = 0; i < ARRAY_COUNT(windows); i++) {
            uint64_t sum = (averages >> i * AVERAGE_BITS & AVERAGE_MASK) * windows[i].kept +
                           sample_ms * WHOLE / PERIOD_MS * (WHOLE - windows[i].kept);

            next |= sum / WHOLE << i * AVERAGE_BITS;
        }
        averages = next;
        lost_ms -= sample_ms;
    }
    return averages;
}

/* Nothing depends on these figures, and a race only skews an average. */
static void add_at(_Atomic uint64_t *notes, uint64_t start_us, uint64_t end_us)
{
    uint64_t last_us = load_relaxed(&notes[NOTE_STALL_END]);
    bool is_stale;

    do {
        is_stale = last_us > end_us && last_us > os_now_us() + AHEAD_MAX_US;
        if (last_us >= end_us && !is_stale)
            return;
    } while (!atomic_compare_exchange_weak(&notes[NOTE_STALL_END], &last_us, end_us));
    if (!is_stale)
        start_us = max_u64(start_us, last_us);

    uint64_t from = load_relaxed(&notes[NOTE_STALL_MARK]);
    uint64_t to = mark_of(start_us, add_relaxed(&notes[NOTE_STALL_TOTAL], end_us - start_us));

    if ((to >> 32 > from >> 32 || is_stale) &&
        atomic_compare_exchange_strong(&notes[NOTE_STALL_MARK], &from, to))
        store_relaxed(&notes[NOTE_STALL_AVERAGES],
                      is_stale ? 0 : advance(load_relaxed(&notes[NOTE_STALL_AVERAGES]), from, to));
}

void stall_add(uint32_t slot, uint64_t start_us, uint64_t end_us)
{
    if (start_us >= end_us)
        return;
    FOR_EACH_LEVEL (level, slot)
        add_at(ledger_annex(level)->notes, start_us, end_us);
}

static uint32_t stalled_slot(uint32_t slot)
{
    uint32_t own =
        this_task.stocks != NULL ? obj_cgroup_slot(thread_stock_objcg(this_task.stocks)) : slot;

    return group_is_within(own, slot) ? own : slot;
}

void stall_ended(uint32_t slot, uint64_t start_us)
{
    stall_add(stalled_slot(slot), start_us, os_now_us());
}

void stall_begins(uint32_t slot, uint64_t delay_ms)
{
    uint64_t now_us = os_now_us();

    stall_add(stalled_slot(slot), now_us, now_us + delay_ms * 1000);
}

void stall_add_text(uint32_t slot, struct text *text)
{
    const _Atomic uint64_t *notes = ledger_annex(slot)->notes;
    uint64_t total_us = load_relaxed(&notes[NOTE_STALL_TOTAL]);
    uint64_t now_us = os_now_us();
    uint64_t averages =
        load_relaxed(&notes[NOTE_STALL_END]) > now_us + AHEAD_MAX_US
            ? 0
            : advance(load_relaxed(&notes[NOTE_STALL_AVERAGES]),
                      load_relaxed(&notes[NOTE_STALL_MARK]), mark_of(now_us, total_us));

    text_add(text, "some");
    for (unsigned i = 0; i < ARRAY_COUNT(windows); i++) {
        unsigned parts = (unsigned)((averages >> i * AVERAGE_BITS & AVERAGE_MASK) * 10000 / WHOLE);

        text_add(text, " avg%u=%u.%u%u", windows[i].seconds, parts / 100, parts / 10 % 10,
                 parts % 10);
    }
    /* Only a scheduler knows when every task is held up. Parsers expect the line. */
    text_add(text, " total=%" PRIu64 "\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=0\n",
             total_us);
}
