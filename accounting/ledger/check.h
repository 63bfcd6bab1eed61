/* check.h: whether the ledger's records make sense. Changes nothing. */
#ifndef ACCOUNTING_LEDGER_CHECK_H
#define ACCOUNTING_LEDGER_CHECK_H

#include "base/compiler.h"

/*
 * Returns NULL, or what is wrong. Unless `thorough`, takes constant time. A fault seen while
 * the ledger was changing is no proof, and is not reported.
 */
const char *ledger_check(bool thorough);

#endif
