/* attach.h: opens the shared ledger at start-up, and checks it before it is used. */
#ifndef ACCOUNTING_LEDGER_ATTACH_H
#define ACCOUNTING_LEDGER_ATTACH_H

/*
 * Maps the file at `path`, or the user's default if that is NULL, and makes it the ledger. A
 * missing or empty file is set up. Any other fault ends the process and leaves the file alone.
 */
void ledger_file_attach(const char *path, const char *runtime_directory);

#endif
