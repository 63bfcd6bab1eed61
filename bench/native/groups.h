/* groups.h: for the programs that use cgmalloc's interface. The shim has made their parent. */
#ifndef BENCH_GROUPS_H
#define BENCH_GROUPS_H

#include "bench/native/harness.h"

#include <cgmalloc.h>

#include <stdio.h>

#define TENANT_MAX_BYTES (256 * MIB)

static inline void require(int succeeded, const char *call)
{
    if (!succeeded)
        fail(call);
}

static inline double figure(cgm_group group, cgm_key key)
{
    uint64_t value = 0;
    require(cgm_get(group, key, &value) == 0, "cgm_get");
    return (double)value;
}

static inline cgm_group make_tenant(size_t number, uint64_t max_bytes)
{
    char name[32];
    snprintf(name, sizeof name, "tenant-%zu", number);
    cgm_group tenant = cgm_create(cgm_self(), name, 0);
    require(tenant != 0, "cgm_create");
    require(cgm_set(tenant, CGM_MAX, max_bytes) == 0, "cgm_set");
    return tenant;
}

static inline cgm_group *make_tenants(size_t count)
{
    cgm_group *tenants = map_table(count, sizeof *tenants);
    for (size_t i = 0; i < count; i++)
        tenants[i] = make_tenant(i, TENANT_MAX_BYTES);
    return tenants;
}

static inline cgm_scope enter(cgm_group tenant)
{
    cgm_scope scope = cgm_enter(tenant);
    require(scope != 0, "cgm_enter");
    return scope;
}

#endif
