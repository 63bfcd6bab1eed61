/* pressure.c: reclaim and events. */
#include "accounting/events.h"
#include "api/api.h"

/* No shrinker can be registered yet, so any request falls short. */
int cgm_reclaim(cgm_group group, uint64_t bytes)
{
    api_begin();
    if (!group_exists(group))
        return api_status(ENOENT);
    return api_status(bytes == 0 ? 0 : EAGAIN);
}

int cgm_record_event(cgm_group group, cgm_key event)
{
    unsigned index = (unsigned)event - CGM_EVENTS_LOW;
    struct obj_cgroup *objcg;
    int error = index < EVENT_COUNT ? api_open(group, &objcg) : EINVAL;

    if (error == 0) {
        event_record(obj_cgroup_slot(objcg), index);
        obj_cgroup_put(objcg);
    }
    return api_status(error);
}
