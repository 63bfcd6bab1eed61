/*
 * image.h: reads a ledger's file without trusting it.
 *
 * The file is neither mapped nor written, so a hole or a truncation raises no signal, and a damaged
 * file stays as it is. A failure is also noted in words: see file.h.
 */
#ifndef ACCOUNTING_SHARED_IMAGE_H
#define ACCOUNTING_SHARED_IMAGE_H

#include "accounting/ledger/format.h"

/* Whether the file is empty, or has only what someone who is setting it up would write. */
bool ledger_file_is_new(int descriptor);

/* Its format. Otherwise -ENOTSUP if that is newer than ours, -EBADMSG, or a negated read error. */
int ledger_file_format(int descriptor);

/*
 * Copies a file of a known format into zeroed memory, and makes that the ledger. Returns 0, EBADMSG
 * or a read error. EAGAIN leaves a copy that could not be checked, as the file never stood still.
 */
int image_read(struct ledger_file *image, int descriptor);

#endif
