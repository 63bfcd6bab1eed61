/*
 * reaper.h: takes dead processes' charges out of a shared ledger.
 *
 * Every step is a transaction that first checks that the member is still the one found dead,
 * so any number of processes may reap at once, and may die doing it.
 */
#ifndef ACCOUNTING_SHARED_REAPER_H
#define ACCOUNTING_SHARED_REAPER_H

#include "base/hooks.h"

/* Probes only the next few members of a shared ledger, to keep joining quick. */
void reap_some(void);

/* reap_all, however many sweeps came before. */
void reap_all_now(void);

/* reap_all, unless the thread has turned CGM_READS_REAP off. */
void reap_for_read(void);
INTERNAL THREAD_LOCAL bool reads_reap;

/* Frees a member whose lock the caller has taken. */
void reap_locked_member(uint32_t member);

#endif
