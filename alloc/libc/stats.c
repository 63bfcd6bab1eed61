/* stats.c: our figures in one line, and the tuning call by which we know our own malloc. */
#include "accounting/stock/drain.h"
#include "accounting/stock/home.h"
#include "alloc/libc/malloc.h"
#include "alloc/libc/startup.h"
#include "alloc/libc/winner.h"
#include "alloc/object/check.h"
#include "base/resident.h"
#include "base/stat.h"

/* Every parameter is accepted, as in glibc, and none applies. */
int ENTRY(mallopt)(int parameter, int value)
{
    (void)value;
    return parameter == MALLOPT_ECHO ? MALLOPT_ECHO : 1;
}

static void report_stats(void)
{
    uint32_t slot = home_slot();
    const struct ledger_group *home = ledger_group(slot);
    char max[24];
    struct text text = text_in(max, sizeof(max));

    text_add_limit(&text, group_setting(home, SETTING_MAX));
    report("live %" PRIu64 " peak %" PRIu64 " max %s refused %" PRIu64 " resident %" PRIu64
           " slabs %" PRIu64 " large %" PRIu64,
           live_bytes(slot), load_relaxed(&home->peak), max, load_relaxed(&home->events[EVENT_OOM]),
           resident_bytes(), stat_sum(STAT_SLAB_BYTES), stat_sum(STAT_LARGE_BYTES));
}

void ENTRY(malloc_stats)(void)
{
    ensure_started();
    report_stats();
}

#ifdef CGM_INTERPOSE
#if LIBC_IS_GLIBC
ENTRY_POINT int __libc_mallopt(int parameter, int value) ALIAS_OF(mallopt);
#endif

__attribute__((destructor(101))) static void report_at_exit(void)
{
    if (CGM_DEBUG)
        check_all_if_alone();
    if (wants_stats)
        report_stats();
}
#endif
