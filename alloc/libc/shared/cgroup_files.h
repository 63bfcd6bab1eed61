/*
 * cgroup_files.h: shows libuv, and so node, the files of a container whose limit is the budget.
 *
 * Only the module that holds libuv gets our `open`, and only for its own cgroup's limits and usage.
 * Everyone else reads the real files, and so do we.
 */
#ifndef ALLOC_LIBC_SHARED_CGROUP_FILES_H
#define ALLOC_LIBC_SHARED_CGROUP_FILES_H

#include "alloc/libc/module.h"

/* Only for a constructor. */
void cgroup_files_show(const struct link_map *libuv, uint64_t budget_bytes);

#endif
