/* process.c: what holds for the whole process. */
#include "accounting/shared/file.h"
#include "accounting/shared/reaper.h"
#include "accounting/shared/view.h"
#include "accounting/stock/drain.h"
#include "alloc/object/object.h"
#include "alloc/profile/profile.h"
#include "alloc/profile/stack.h"
#include "api/api.h"
#include "base/container.h"
#include "base/resident.h"
#include "base/size.h"

#include <stdlib.h>

static int read_container(cgm_process_key key, uint64_t *value)
{
    struct container_facts facts;
    int error = os_is_sandboxed() ? EPERM : container_facts("", &facts);

    if (error != 0 || facts.is_hidden)
        return error != 0 ? error : ENOENT;
    *value = key == CGM_CONTAINER_MAX ? facts.limit_bytes : facts.kill_count;
    return 0;
}

int cgm_process_get(cgm_process_key key, uint64_t *value)
{
    if (value == NULL)
        return api_status(EINVAL);
    ensure_started();
    if (key == CGM_CONTAINER_MAX || key == CGM_CONTAINER_KILLS)
        return api_status(read_container(key, value));
    if (key == CGM_RESIDENT || key == CGM_RESIDENT_MAX)
        *value = key == CGM_RESIDENT ? resident_bytes() : resident_max();
    else if (key == CGM_SLAB_BYTES || key == CGM_LARGE_BYTES)
        *value = stat_sum(key == CGM_SLAB_BYTES ? STAT_SLAB_BYTES : STAT_LARGE_BYTES);
    else if (key == CGM_MAPPED)
        *value = os_mapped_bytes();
    else if (key == CGM_MEMBARRIER)
        *value = os_barrier_works();
    else if (key == CGM_READS_REAP)
        *value = reads_reap;
    else if (key == CGM_COUNTER_UPDATES)
        *value = CGM_COUNT_SHARED_WRITES ? load_relaxed(&shared_write_count)
                                         : load_relaxed(&counter_update_count) + stat_fold_count();
    else
        return api_status(EINVAL);
    return 0;
}

int cgm_process_set(cgm_process_key key, uint64_t value)
{
    api_begin();
    if (key == CGM_RESIDENT_MAX) {
        percent_note(0, PERCENT_CEILING, false);
        resident_set_max(value);
        if (resident_bytes() > value)
            trim_process();
    } else if (key == CGM_READS_REAP && value <= 1) {
        reads_reap = value != 0;
    } else if (key == CGM_MEMBARRIER && value == 0) {
        /* Without membarrier stocks must be small, so take back the large ones while we can. */
        drain_all_stock(ROOT_GROUP);
        os_barrier_disable();
    } else if (key == CGM_MEMBARRIER || key == CGM_READS_REAP) {
        return api_status(value == 1 && os_barrier_works() ? 0 : EINVAL);
    } else {
        return api_status(key >= CGM_RESIDENT && key <= CGM_CONTAINER_KILLS ? EPERM : EINVAL);
    }
    return 0;
}

/* Asks malloc itself, since addresses of functions differ with how the program was linked. */
int cgm_is_malloc(void)
{
    void *(*volatile allocate)(size_t) = malloc;
    void (*volatile release)(void *) = free;
    const struct task before = this_task;
    int saved_errno = errno;

    this_task.refusal = CGM_REFUSED_NOTHING;
    this_task.is_probing = true;

    void *object = allocate(1);
    bool is_ours =
        object_find(object).usable_bytes != 0 || this_task.refusal != CGM_REFUSED_NOTHING;

    release(object);
    this_task.is_probing = false;
    task_refuse(before.refusal, before.refuser);
    errno = saved_errno;
    return is_ours;
}

int cgm_parse_size(const char *text, uint64_t *bytes)
{
    return api_status(text == NULL || bytes == NULL ? EINVAL : size_parse(text, bytes));
}

const char *cgm_ledger_path(void)
{
    ensure_started();
    return ledger_is_shared() ? ledger_file_path() : NULL;
}

int cgm_view_ledger(const char *path)
{
    ensure_started();
    return api_status(path == NULL ? EINVAL : ledger_view(path));
}

const char *cgm_version(void)
{
    return CGM_VERSION;
}

int cgm_profile_start(const char *dir, uint64_t interval_bytes)
{
    if (dir == NULL || *dir == '\0' || interval_bytes > PROFILE_INTERVAL_MAX_BYTES)
        return api_status(EINVAL);
    api_begin();
    return api_status(objects_start_profile(
        dir, interval_bytes != 0 ? interval_bytes : PROFILE_DEFAULT_INTERVAL_BYTES));
}

int cgm_profile_runtime(const cgm_runtime *runtime)
{
    if (runtime != NULL && runtime->list_frames == NULL)
        return api_status(EINVAL);
    api_begin();
    return api_status(stack_set_runtime(runtime));
}

void *cgm_profile_stand_in(size_t size, int64_t *countdown)
{
    int64_t own_countdown = profile_countdown;

    profile_countdown = INT64_MAX;

    void *object = size != 0 ? cgm_alloc(size, 0, 0) : NULL;

    profile_countdown = own_countdown;
    *countdown = profile_stand_in(object, size, __builtin_return_address(0));
    return object;
}
