/* What stands around the core in a build that has nothing else: hooks that do nothing. */
#include "alloc/object/sampling.h"

#include <errno.h>
#include <stdlib.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter) */
/* clang-format off */
bool join_at_start(const struct home_request *request) { return false; }
void join_if_child(void) {}
void join_before_fork(void) {}
void join_after_fork(bool in_child) {}
bool member_must_join(void) { return false; }
bool reap_all(void) { return false; }
void reap_if_due(void) {}
bool reap_to_retry(int error) { return false; }
void notes_add_usage(uint64_t delta) {}
void notes_publish_held(void) {}
const char *ledger_check(bool thorough) { return NULL; }

bool make_room(struct shortage shortage, unsigned attempt) { return false; }
bool shortage_may_shrink(struct shortage shortage) { return false; }
bool may_make_room(uint32_t slot) { return false; }
bool appeal(struct charge *charge, struct shortage shortage) { return false; }
void appeal_withdraw(uint64_t *appealed_ms) {}
void abort_at_max(struct shortage shortage) { abort(); }
void high_add_debt(uint32_t slot, uint64_t bytes) {}
void high_reclaim_early(uint32_t slot, uint64_t bytes) {}
void room_start(bool has_budget) {}
bool room_claim(size_t bytes) { return true; }
bool room_renew(struct shortage *shortage, bool is_waiting) { return false; }
void room_look(uint64_t grown_bytes) {}
void room_open_reserve(struct shortage shortage) {}
void percent_note(uint32_t slot, unsigned limit, bool is_percent) {}
bool percent_follow(uint32_t slot) { return false; }
void event_record(uint32_t slot, unsigned event) {}
void events_before_fork(void) {}
void events_after_fork(bool in_child) {}
void callbacks_after_fork_in_child(void) {}

int profile_open(const char *folder, uint64_t interval_bytes) { return ENOTSUP; }
void profile_sample(const void *object, size_t size, size_t cost, owner_id owner,
                    const void *caller) {}
void profile_forget(const void *object) {}
bool profile_move(const void *from, const void *to) { return false; }
void profile_note_refusal(uint32_t slot) {}
void profile_after_fork_in_child(void) {}

void code_find_real_clock(void) {}
bool runtime_is_allocating(void) { return false; }
/* clang-format on */
/* NOLINTEND(misc-unused-parameters, readability-non-const-parameter) */
