#include "alloc/slab/payer.h"

#include "alloc/page/mapping.h"
#include "alloc/page/span_purge.h"

struct payer_calls payer_calls;

void payer_give_back(owner_id payer, struct span *span, size_t paid_bytes)
{
    if (span->state == SPAN_MAPPING)
        mapping_release(span);
    else if (payer_is_limited(payer))
        span_give_back_clean(span);
    else
        span_give_back(span);
    payer_refund(payer, paid_bytes);
}
