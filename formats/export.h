/* export.h: a snapshot as the JSON of ls, or in Prometheus's text format. */
#ifndef FORMATS_EXPORT_H
#define FORMATS_EXPORT_H

#include "formats/snapshot.h"
#include "formats/writer.h"

void export_json(struct writer out, const struct snapshot *snapshot);

/* Unless `ledger` is NULL, it is a label on every series. */
void export_metrics(struct writer out, const struct snapshot *snapshot, const char *ledger);

#endif
