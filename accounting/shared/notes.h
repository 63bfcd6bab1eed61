/*
 * notes.h: what processes tell each other, in words of the ledger that no transaction guards.
 *
 * The books never depend on a note. Release 0.1 neither writes these words nor clears them when
 * it reuses a record, so each set of notes carries a tag that ties it to one use of its record.
 * On a private ledger nobody could read a process's notes, and none are written.
 */
#ifndef ACCOUNTING_SHARED_NOTES_H
#define ACCOUNTING_SHARED_NOTES_H

#include "accounting/ledger/group.h"

enum role {
    ROLE_NONE,
    ROLE_SUPERVISOR,
    ROLE_PACER /* A supervisor that may ask a request to wait. */
};

#define PID_ELSEWHERE (-1)

/* Comes once this process has taken its place, when it has one thread. */
void notes_start(void);

/* A member's pid; 0 if it has not started; PID_ELSEWHERE if it is in another pid namespace. */
int member_pid(uint32_t index);
uint32_t member_namespace(uint32_t index); /* 0 if it is unknown. */

uint64_t notes_own_usage(void); /* What this process has charged since it took its place. */

void notes_supervise(enum role role, uint64_t managed_bytes);
void notes_report(const cgm_sample *sample);

/* The sum of the reports in a subtree, with its parts. It looks at every process. */
uint64_t notes_sum_reports(uint32_t slot, cgm_sample *parts);

/* The highest role of those that supervise `slot` or an ancestor. If `wakes`, signals them. */
enum role notes_role_over(uint32_t slot, bool wakes);

/* False unless that member is live, and runs or reports in the subtree of `slot`. */
bool notes_read(uint32_t index, uint32_t slot, cgm_member *member);

/* A member's request changes only from the state `from`. Unless 0, `bytes` replaces its size. */
cgm_request notes_request(uint32_t index);
bool notes_change_request(uint32_t index, cgm_request from, cgm_request to, uint64_t bytes);

/* The same for this flag: `from` and `to` are the bits under `mask`. */
#define REQUEST_WANTS_SAMPLE ((uint64_t)1 << 63)

bool notes_edit_request(uint32_t index, uint64_t mask, uint64_t from, uint64_t to, uint64_t bytes);

void notes_name_limit(cgm_refusal limit); /* The one that this process's request is about. */

/* The caller holds a row on the group to set it. A value of 0 resets it, and others raise it. */
uint64_t notes_total_peak(uint32_t slot);
void notes_set_total_peak(uint32_t slot, uint64_t bytes);

#endif
