/*
 * sampler.h: the unmanaged memory of our descendants.
 *
 * Reading smaps walks page tables, so it is kept for when it matters. In between, a glance at
 * resident sizes and faults bounds how much can have been added.
 */
#ifndef CLI_RUN_SAMPLER_H
#define CLI_RUN_SAMPLER_H

#include "cli/run/processes.h"

#include <cgmalloc.h>

/* Scans the processes, which run in `group`. Returns their growth since sampler_measure. */
uint64_t sampler_glance(cgm_group group);

/* The unmanaged bytes of the processes that the last glance found, less a nested run's. */
uint64_t sampler_measure(cgm_group group);

/* The largest process among those that hold a real part of the unmanaged memory, or NULL. */
struct process *sampler_pick_victim(void);

#endif
