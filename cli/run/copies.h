/*
 * copies.h: finds the heap that fork has duplicated, for which nobody is billed.
 *
 * The parent alone pays for inherited objects, though a child has a copy once either of them
 * writes to one, or the parent frees it. Resident heap beyond the charges does not prove that:
 * a fragmented heap has any amount. So we count only pages that a child can have inherited, that
 * the process which made them no longer maps, and that cannot all be free. In doubt, count less.
 */
#ifndef CLI_RUN_COPIES_H
#define CLI_RUN_COPIES_H

#include "cli/run/processes.h"

/* Follows every scan. In both calls, `charged_bytes` is what the group pays for objects. */
void copies_note_forks(uint64_t charged_bytes);

/* Follows a measurement. Moves the copies in each footprint from heap to unmanaged. */
void copies_expose(uint64_t charged_bytes, uint64_t peak_bytes);

#endif
