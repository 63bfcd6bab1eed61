/* join.h: takes this process into a shared ledger, at start-up and across fork, and out again. */
#ifndef ACCOUNTING_SHARED_JOIN_H
#define ACCOUNTING_SHARED_JOIN_H

#include "base/hooks.h"

/* After `ulimit -v` has changed: a supervised process may give the file's mapping up. */
void join_leave_if_crowded(void);

#endif
