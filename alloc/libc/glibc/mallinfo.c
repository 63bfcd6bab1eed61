/* mallinfo.c: glibc's reporting calls. A static link needs them all from us. */
#include "alloc/libc/malloc.h"

#include "accounting/stock/drain.h"
#include "accounting/stock/home.h"
#include "alloc/libc/startup.h"
#include "base/os.h"
#include "base/resident.h"
#include "base/text.h"

#include <errno.h>
#include <limits.h>

/* Bytes in use are those of the home group, without explicit charges. */
struct mallinfo2 ENTRY(mallinfo2)(void)
{
    ensure_started();

    uint32_t home = home_slot();
    size_t used = sub_or_zero(live_bytes(home), txn_read_wide(&ledger_group(home)->explicit_bytes));
    size_t held = max_u64(resident_bytes(), used);

    return (struct mallinfo2){.arena = held, .uordblks = used, .fordblks = held - used};
}

struct mallinfo ENTRY(mallinfo)(void)
{
    struct mallinfo2 info = ENTRY(mallinfo2)();

    return (struct mallinfo){.arena = (int)min_u64(info.arena, INT_MAX),
                             .uordblks = (int)min_u64(info.uordblks, INT_MAX),
                             .fordblks = (int)min_u64(info.fordblks, INT_MAX)};
}

int ENTRY(malloc_info)(int options, FILE *stream)
{
    char xml[256];
    struct text text = text_in(xml, sizeof(xml));
    struct mallinfo2 info = ENTRY(mallinfo2)();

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

#ifdef CGM_INTERPOSE
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
ENTRY_POINT struct mallinfo __libc_mallinfo(void) ALIAS_OF(mallinfo);
#endif
