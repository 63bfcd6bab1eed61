/* check.h: whether the ledger's records make sense. Changes nothing. */
#ifndef ACCOUNTING_LEDGER_CHECK_H
#define ACCOUNTING_LEDGER_CHECK_H

#include "base/compiler.h"

/*
 * Returns NULL, or what is wrong. Takes constant time unless `thorough`. A fault that was seen
 * while the ledger was changing may not be real, so it is not reported.
 */
const char *ledger_check(bool thorough);

#endif
