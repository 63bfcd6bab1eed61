/*
 * reaper.h: takes dead processes' charges out of a shared ledger.
 *
 * Every step is a transaction that first checks that the member is still the one found dead,
 * so any number of processes may reap at once, and may die doing it.
 */
#ifndef ACCOUNTING_LEDGER_REAPER_H
#define ACCOUNTING_LEDGER_REAPER_H

#include "base/compiler.h"

/* These three do nothing on a private ledger, and see no death if the file cannot be opened. */
bool reap_all(void);    /* True if it found a new death. */
void reap_some(void);   /* Probes only the next few members, to keep joining quick. */
void reap_if_due(void); /* reap_some, just often enough to keep the dead out of peaks. */

/* reap_all, unless the thread has turned CGM_READS_REAP off. */
void reap_for_read(void);
INTERNAL THREAD_LOCAL bool reads_reap;

/*
 * Dead processes may be what fills the ledger (ENOSPC) or keeps a name in use (EEXIST). After
 * those errors this reaps and returns true, and the caller tries once more. Others cost nothing.
 */
bool reap_to_retry(int error);

/* Frees a member whose lock the caller has taken. */
void reap_locked_member(uint32_t member);

#endif
