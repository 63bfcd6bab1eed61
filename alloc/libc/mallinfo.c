/* mallinfo.c: glibc's tuning and reporting calls. A static link needs them all from us. */
#include "alloc/libc/malloc.h"

#include "accounting/stock/drain.h"
#include "accounting/stock/home.h"
#include "alloc/libc/startup.h"
#include "alloc/libc/winner.h"
#include "alloc/object/check.h"
#include "base/resident.h"
#include "base/stat.h"

#include <errno.h>
#include <limits.h>

/* Bytes in use are those of the home group, without explicit charges. */
static struct mallinfo2 measure(void)
{
    ensure_started();

    uint32_t home = handle_slot(home_group());
    size_t used = sub_or_zero(live_bytes(home), txn_read_wide(&ledger_group(home)->explicit_bytes));
    size_t held = max_u64(resident_bytes(), used);

    return (struct mallinfo2){.arena = held, .uordblks = used, .fordblks = held - used};
}

/* Every parameter is accepted, as in glibc, and none applies. */
int ENTRY(mallopt)(int parameter, int value)
{
    (void)value;
    return parameter == MALLOPT_ECHO ? MALLOPT_ECHO : 1;
}

struct mallinfo2 ENTRY(mallinfo2)(void)
{
    return measure();
}

struct mallinfo ENTRY(mallinfo)(void)
{
    struct mallinfo2 info = measure();

    return (struct mallinfo){.arena = (int)min_u64(info.arena, INT_MAX),
                             .uordblks = (int)min_u64(info.uordblks, INT_MAX),
                             .fordblks = (int)min_u64(info.fordblks, INT_MAX)};
}

int ENTRY(malloc_info)(int options, FILE *stream)
{
    char xml[256];
    struct text text = text_in(xml, sizeof(xml));
    struct mallinfo2 info = measure();

    /* What glibc does, although its manual promises -1. */
    if (options != 0)
        return EINVAL;
    text_add(&text,
             "<malloc version=\"1\">\n<total type=\"rest\" count=\"0\" size=\"%" PRIu64 "\"/>\n"
             "<system type=\"current\" size=\"%" PRIu64 "\"/>\n"
             "<aspace type=\"total\" size=\"%" PRIu64 "\"/>\n</malloc>\n",
             info.fordblks, info.arena, os_mapped_bytes());
    return fputs(xml, stream) < 0 ? -1 : 0;
}

static void report_stats(void)
{
    uint32_t slot = handle_slot(home_group());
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
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
ENTRY_POINT int __libc_mallopt(int parameter, int value) ALIAS_OF(mallopt);
ENTRY_POINT struct mallinfo __libc_mallinfo(void) ALIAS_OF(mallinfo);

__attribute__((destructor(101))) static void report_at_exit(void)
{
    if (CGM_DEBUG)
        check_all_if_alone();
    if (wants_stats)
        report_stats();
}
#endif
