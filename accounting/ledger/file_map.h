/* file_map.h: maps the shared ledger's file, after setting it up if it is new. */
#ifndef ACCOUNTING_LEDGER_FILE_MAP_H
#define ACCOUNTING_LEDGER_FILE_MAP_H

/* Ends the process if the file is not a ledger of our format. Its records are not checked. */
void ledger_file_map(int descriptor);

#endif
