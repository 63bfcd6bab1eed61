#include "accounting/pressure/protection.h"

/* Figures are read one by one, so a part may seem larger than its whole. */
static uint64_t scale(uint64_t bytes, uint64_t part, uint64_t whole)
{
    return part >= whole ? bytes : (uint64_t)((uint128)bytes * part / whole);
}

/* A group's claim is the part of its setting that it uses. */
static uint64_t claims_of_children(struct protection *protection, uint32_t parent)
{
    struct sibling_claims *claims =
        &protection->by_depth[load_acquire(&ledger_group(parent)->depth) %
                              ARRAY_COUNT(protection->by_depth)];

    if (claims->parent == parent)
        return claims->sum;
    *claims = (struct sibling_claims){parent, 0};
    for (cgm_group child = 0; group_next_child(group_handle(parent), child, &child) == 0;)
        claims->sum += min_u64(group_limit(handle_slot(child), protection->setting),
                               group_usage(handle_slot(child)));
    return claims->sum;
}

uint64_t protection_of(struct protection *protection, uint32_t slot)
{
    uint64_t setting = group_limit(slot, protection->setting);
    uint32_t parent = group_parent(slot);
    bool is_recursive = false;

    if (slot == protection->top || parent == 0)
        return 0;
    if (parent == protection->top)
        return setting;
    FOR_EACH_LEVEL (level, parent)
        is_recursive |= group_option(ledger_group(level), OPTION_RECURSIVE_PROTECTION) != 0;

    uint64_t offered = setting != 0 || is_recursive ? protection_of(protection, parent) : 0;

    if (offered == 0)
        return 0;

    uint64_t usage = group_usage(slot);
    uint64_t claim = min_u64(setting, usage);
    uint64_t all_claims = max_u64(claims_of_children(protection, parent), claim);
    uint64_t uncovered = sub_or_zero(group_usage(parent), all_claims);

    if (all_claims > offered)
        return scale(offered, claim, all_claims);

    /* What nobody claims is shared in proportion to the usage that no claim covers. */
    return is_recursive && uncovered != 0
               ? claim + scale(offered - all_claims, usage - claim, uncovered)
               : claim;
}
