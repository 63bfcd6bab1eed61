/*
 * view.h: reads a ledger's file without joining it, into a private ledger.
 *
 * The file may be another user's, so it is never written, mapped or trusted. Nobody reaps it for
 * us either: usage is summed from the rows of the processes that are alive.
 */
#ifndef ACCOUNTING_SHARED_VIEW_H
#define ACCOUNTING_SHARED_VIEW_H

/* See cgm_view_ledger. Returns 0, or an error number and changes nothing. */
int ledger_view(const char *path);

#endif
