/* attach.h: opens the shared ledger at start-up, and checks it before it is used. */
#ifndef ACCOUNTING_SHARED_ATTACH_H
#define ACCOUNTING_SHARED_ATTACH_H

#include <stdbool.h>

/*
 * Maps the file from ledger_file_choose, makes it the ledger, and closes the descriptor. An empty
 * file is set up, and one of format 1 is migrated. Any other fault leaves the file alone, though
 * perhaps mapped.
 */
bool ledger_file_attach(int descriptor);

/* Leaves the process with no ledger. */
void ledger_file_unmap(void);

#endif
