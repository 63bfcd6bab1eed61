/* pressure.c: shrinkers, hooks, safe points and events. */
#include "accounting/pressure/callback.h"
#include "accounting/pressure/events.h"
#include "accounting/pressure/high.h"
#include "accounting/pressure/reclaim.h"
#include "accounting/pressure/stall.h"
#include "api/api.h"
#include "base/os.h"

static int add_callback(cgm_group group, struct callback_key key, enum item_set set)
{
    AUTO_PUT struct obj_cgroup *objcg = NULL;
    int error = api_open(group, &objcg);

    return api_status(error != 0 ? error : api_blame_os(callback_add(objcg, key, set)));
}

int cgm_add_shrinker(cgm_group group, cgm_shrink_fn *shrink, void *arg, unsigned flags)
{
    if (shrink == NULL || (flags & ~CGM_SHRINK_DIRECT) != 0)
        return api_status(EINVAL);
    return add_callback(group, (struct callback_key){.shrink = shrink, .arg = arg},
                        flags != 0 ? DIRECT_SHRINKERS : ALL_SHRINKERS);
}

int cgm_remove_shrinker(cgm_group group, cgm_shrink_fn *shrink, void *arg)
{
    api_begin();
    return api_status(callback_remove(group, (struct callback_key){.shrink = shrink, .arg = arg}));
}

int cgm_add_max_hook(cgm_group group, cgm_max_fn *hook, void *arg, unsigned flags)
{
    if (hook == NULL || flags != 0)
        return api_status(EINVAL);
    return add_callback(group, (struct callback_key){.hook = hook, .arg = arg}, MAX_HOOKS);
}

int cgm_remove_max_hook(cgm_group group, cgm_max_fn *hook, void *arg)
{
    api_begin();
    return api_status(callback_remove(group, (struct callback_key){.hook = hook, .arg = arg}));
}

int cgm_reclaim(cgm_group group, uint64_t bytes)
{
    AUTO_PUT struct obj_cgroup *objcg = NULL;
    int error = api_open(group, &objcg);

    if (error != 0)
        return api_status(error);

    /* Otherwise dead processes' bytes would count towards shares and protections. */
    reap_all();
    if (bytes != 0 && reclaim(obj_cgroup_slot(objcg), ALL_SHRINKERS, bytes, 0) < bytes)
        error = EAGAIN;
    return api_status(error);
}

int cgm_checkpoint(unsigned flags)
{
    if ((flags & ~CGM_CHECKPOINT_NOWAIT) != 0)
        return api_status(EINVAL);
    api_begin();

    uint32_t delay_ms = high_settle();

    if (delay_ms != 0 && (flags & CGM_CHECKPOINT_NOWAIT) == 0)
        os_sleep_us((uint64_t)delay_ms * 1000);
    return (int)delay_ms;
}

int cgm_watch(cgm_group group, unsigned flags)
{
    AUTO_PUT struct obj_cgroup *objcg = NULL;
    int error = flags != 0 ? EINVAL : api_open(group, &objcg);
    int descriptor = error != 0 ? -error : events_watch(group);

    return descriptor >= 0 ? descriptor : api_status(api_blame_os(-descriptor));
}

int cgm_unwatch(int descriptor)
{
    api_begin();
    return api_status(events_unwatch(descriptor));
}

int cgm_record_event(cgm_group group, cgm_key event)
{
    unsigned index = (unsigned)event - CGM_EVENTS_LOW;
    AUTO_PUT struct obj_cgroup *objcg = NULL;
    int error = index < EVENT_COUNT ? api_open(group, &objcg) : EINVAL;

    if (error == 0)
        event_record(obj_cgroup_slot(objcg), index);
    return api_status(error);
}

int cgm_record_stall(cgm_group group, uint64_t microseconds)
{
    AUTO_PUT struct obj_cgroup *objcg = NULL;
    int error = api_open(group, &objcg);
    uint64_t now_us = os_now_us();

    if (error == 0)
        stall_add(obj_cgroup_slot(objcg), sub_or_zero(now_us, microseconds), now_us);
    return api_status(error);
}
