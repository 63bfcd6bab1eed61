/* api.h: how the public functions begin and end. */
#ifndef API_API_H
#define API_API_H

#include "accounting/stock/home.h"
#include "accounting/stock/task.h"
#include "alloc/libc/startup.h"

#include <errno.h>

/* Before anything that reads or writes the ledger. */
static inline void api_begin(void)
{
    ensure_started();
    home_ensure_joined();
}

/* For calls whose ENOMEM can only mean that the kernel gave us no memory for our records. */
static inline int api_blame_os(int error)
{
    if (error == ENOMEM)
        task_refuse(CGM_REFUSED_BY_OS, 0);
    return error;
}

/* Takes a reference that keeps the group's slot in use. Returns 0 or an error number. */
static inline int api_open(cgm_group group, struct obj_cgroup **objcg)
{
    api_begin();
    return api_blame_os(obj_cgroup_open(group, objcg));
}

/* cgm_set, for a value that may have been written as a percentage. */
int api_set(cgm_group group, cgm_key key, uint64_t value, bool is_percent);

/* From 0 or an error number to 0 or -1 with errno. */
static inline int api_status(int error)
{
    if (error == 0)
        return 0;
    errno = error;
    return -1;
}

/* Takes a pointer, so that the call that fills it in may be the first argument. */
static inline uint64_t api_handle(int error, const uint64_t *handle)
{
    return api_status(error) == 0 ? *handle : 0;
}

static inline ssize_t api_length(int error, const struct text *text)
{
    return api_status(error) == 0 ? (ssize_t)text->length : -1;
}

#endif
