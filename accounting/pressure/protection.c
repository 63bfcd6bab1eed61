#include "accounting/pressure/protection.h"

__extension__ typedef unsigned __int128 uint128;

/* A child's claim is the part of its setting that it uses. */
struct share {
    uint64_t usage;
    uint64_t claim;
    uint64_t parent_usage;
    uint64_t parent_protection;
    uint64_t all_claims;
};

static uint64_t usage_of(uint32_t slot)
{
    return txn_read_wide(&ledger_group(slot)->usage);
}

/* Figures are read one by one, so a part may seem larger than its whole. */
static uint64_t scale(uint64_t bytes, uint64_t part, uint64_t whole)
{
    return part >= whole ? bytes : (uint64_t)((uint128)bytes * part / whole);
}

static uint64_t effective(struct share share, bool is_recursive)
{
    if (share.all_claims > share.parent_protection)
        return scale(share.parent_protection, share.claim, share.all_claims);
    if (!is_recursive || share.parent_usage <= share.all_claims || share.usage <= share.claim)
        return share.claim;

    /* What nobody claims is shared in proportion to the usage that no claim covers. */
    uint64_t bonus = scale(share.parent_protection - share.all_claims, share.usage - share.claim,
                           share.parent_usage - share.all_claims);

    return share.claim + min_u64(bonus, UINT64_MAX - share.claim);
}

static struct protection settings_of(uint32_t slot)
{
    const struct ledger_group *group = ledger_group(slot);

    return (struct protection){group_setting(group, SETTING_MIN),
                               group_setting(group, SETTING_LOW)};
}

static struct protection claim_of(uint32_t slot, uint64_t usage)
{
    struct protection settings = settings_of(slot);

    return (struct protection){min_u64(settings.min_bytes, usage),
                               min_u64(settings.low_bytes, usage)};
}

static struct protection sum_claims(uint32_t parent_slot)
{
    cgm_group parent = group_handle(parent_slot);
    struct protection sum = {0};

    for (cgm_group child = 0; group_next_child(parent, child, &child) == 0;) {
        struct protection claim = claim_of(handle_slot(child), usage_of(handle_slot(child)));

        sum.min_bytes += claim.min_bytes;
        sum.low_bytes += claim.low_bytes;
    }
    return sum;
}

static bool is_recursive_below(uint32_t slot)
{
    FOR_EACH_LEVEL (level, slot) {
        if (group_option(ledger_group(level), OPTION_RECURSIVE_PROTECTION))
            return true;
    }
    return false;
}

static bool is_none(struct protection protection)
{
    return protection.min_bytes == 0 && protection.low_bytes == 0;
}

static struct protection hand_down(struct protection from_parent, uint32_t slot,
                                   struct sibling_claims *claims)
{
    uint32_t parent = group_parent(slot);
    uint64_t usage = usage_of(slot);
    uint64_t parent_usage = usage_of(parent);
    struct protection claim = claim_of(slot, usage);
    bool is_recursive = is_recursive_below(parent);

    if (is_none(claim) && !is_recursive)
        return claim;
    if (claims->parent != parent)
        *claims = (struct sibling_claims){parent, sum_claims(parent)};

    struct share min = {usage, claim.min_bytes, parent_usage, from_parent.min_bytes,
                        max_u64(claims->sum.min_bytes, claim.min_bytes)};
    struct share low = {usage, claim.low_bytes, parent_usage, from_parent.low_bytes,
                        max_u64(claims->sum.low_bytes, claim.low_bytes)};

    return (struct protection){effective(min, is_recursive), effective(low, is_recursive)};
}

struct protection protection_of(uint32_t slot, uint32_t top, struct protection_cache *cache)
{
    uint32_t path[CGM_DEPTH_MAX + 1];
    size_t depth = 0;

    FOR_EACH_LEVEL (level, slot) {
        if (level == top)
            break;
        path[depth++] = level;
    }
    if (depth == 0)
        return (struct protection){0};

    struct protection protection = settings_of(path[depth - 1]);

    for (size_t down = 1; down < depth && !is_none(protection); down++)
        protection = hand_down(protection, path[depth - 1 - down],
                               &cache->by_depth[down % ARRAY_COUNT(cache->by_depth)]);
    return protection;
}
