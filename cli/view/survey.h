/* survey.h: a snapshot, with the processes that only the command can see. */
#ifndef CLI_VIEW_SURVEY_H
#define CLI_VIEW_SURVEY_H

#include "cli/common/options.h"
#include "formats/snapshot.h"

int survey_depth(const struct arguments *arguments); /* From --depth. Exits on a usage error. */

/* Returns NULL with at least one row, or else the reason, with nothing to release. */
const char *survey_take(struct snapshot *snapshot, cgm_group top, int depth_max);

#endif
