/*
 * sampler.h: the unmanaged memory of our descendants.
 *
 * Reading smaps walks page tables, so it is kept for when it matters. In between, a glance at
 * resident sizes bounds how much can have been added.
 */
#ifndef CLI_SAMPLER_H
#define CLI_SAMPLER_H

#include "cli/processes.h"

/* Scans the processes. Returns how much they have grown since sampler_measure. */
uint64_t sampler_glance(void);

/*
 * The unmanaged bytes of the processes that the last glance found, less those that a nested
 * run reports. `charged_bytes` is the usage of their group.
 */
uint64_t sampler_measure(uint64_t charged_bytes);

/* The largest process among those that hold a real part of the unmanaged memory, or NULL. */
struct process *sampler_pick_victim(void);

#endif
