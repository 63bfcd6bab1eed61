/*
 * board.h: what the processes that write in one folder share, so that they agree on moments.
 *
 * It is a small mapped file, with a seat for each process and a tally for each group's path. It has
 * no lock, since any process may be stopped or killed. Readers do not need it. Where there is no
 * board or no room on it, a process keeps moments by itself. All of this needs RANK_PROFILE.
 */
#ifndef ALLOC_PROFILE_BOARD_H
#define ALLOC_PROFILE_BOARD_H

#include "base/compiler.h"
#include "formats/profile_file.h"

/* Gives the sample file a seat. A board starts afresh if nobody else is on it. */
void board_join(void);
void board_leave(void);
void board_forget(void);

/* Takes the moments that others have had. Call it before any change within the group. */
void board_catch_up(struct profile_group *group);

/* Each follows that call, and takes a moment for all if one is due. The sum wraps. */
void board_add(struct profile_group *group, uint64_t bytes);
void board_note_refusal(struct profile_group *group);

#endif
