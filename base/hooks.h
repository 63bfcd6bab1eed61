/*
 * hooks.h: every call that goes up the layers, or from the core to the code around it.
 *
 * The linker resolves them, so nothing is set at run time. scripts/check_layers.py rejects any
 * other such call. Each is declared only here, under the name of the module that defines it.
 * tests/core/no_hooks.c has the least that the core needs of the second part.
 */
#ifndef BASE_HOOKS_H
#define BASE_HOOKS_H

#include "base/compiler.h"
#include "base/owner.h"
#include "base/shortage.h"

struct home_request;
struct host_module;
struct profile_module;
struct text;

/* ======== Within the core ======== */

/* ---- alloc/object/own_slabs.c: see alloc/slab/payer.h. A payer is never OWNER_NONE here. ---- */

bool payment_take(owner_id payer, size_t bytes, struct shortage *shortage);
void payment_refund(owner_id payer, size_t bytes);
bool payment_is_limited(owner_id payer);
bool payment_is_ending(owner_id payer);
uint64_t payment_cache_max(owner_id payer); /* What one of its heaps may keep in free spans. */

/* One of its shelves is about to join the ring (1), or has left it (-1). */
void payment_count_in_ring(owner_id payer, int delta);

/* ---- alloc/object/trim.c ---- */

/*
 * Gives back the free memory of a subtree, where `owner` lies unless it is OWNER_NONE, or for slot
 * 0 the process's. False if it stopped short: the work that it may do doubles with each round.
 */
bool trim_for_limit(uint32_t slot, owner_id owner, unsigned round);

/* ---- alloc/libc/runtime.c ---- */

/* Whether this thread's allocation is one that the language's runtime cannot do without. */
bool runtime_is_allocating(void);

/* ---- accounting/stock/obj_cgroup.c ---- */

/* For a report of misuse. The owner may be gone by now, or have been reused. */
void owner_add_path(owner_id owner, struct text *text);

/* ---- alloc/libc/glibc and musl ---- */

const char *error_text(int error); /* As strerror, but untranslated. It does not allocate. */

/* ======== Around the core ======== */

/* ---- accounting/shared/join.c ---- */

/* Joins the shared ledger. If it cannot, only a supervised process returns, with false. */
bool join_at_start(const struct home_request *request);

/* The rest are for a shared ledger only. A child that has not joined, as after _Fork, joins. */
void join_if_child(void);

void join_before_fork(void);         /* Comes under RANK_REAPER, and takes RANK_LEDGER. */
void join_after_fork(bool in_child); /* Before another fork can begin. */

/* ---- accounting/shared/member.c ---- */

/* True in a child that has not joined the ledger yet, and so must not write to the ledger. */
bool member_must_join(void);

/* ---- accounting/shared/reaper.c ---- */

/* These do nothing on a private ledger, and see no death if the file cannot be opened. */
bool reap_all(void);    /* True if it found a new death. In a crowd, rapid calls are skipped. */
void reap_if_due(void); /* Probes a few, just often enough to keep the dead out of peaks. */

/*
 * Dead processes may be what fills the ledger (ENOSPC) or keeps a name in use (EEXIST). After
 * those errors this reaps and returns true, and the caller tries once more. Others cost nothing.
 */
bool reap_to_retry(int error);

/* ---- accounting/shared/notes.c ---- */

/* What this process is billed for has changed by `delta`, which wraps to subtract. */
void notes_add_usage(uint64_t delta);

/* Follows each change of resident_bytes(), under whatever locks the caller holds. */
void notes_publish_held(void);

/* ---- accounting/shared/check.c ---- */

/*
 * Returns NULL, or what is wrong. Takes constant time unless `thorough`. A fault that was seen
 * while the ledger was changing may not be real, so it is not reported.
 */
const char *ledger_check(bool thorough);

/* ---- accounting/pressure/. Callers keep the slot in use and hold no lock. ---- */

/* make_room.c: runs direct shrinkers, then a group's hooks. `attempt` counts from 0. True to retry.
 */
bool make_room(struct shortage shortage, unsigned attempt);

/* Whether direct shrinkers would be asked: there are some, and the bytes could ever fit. */
bool shortage_may_shrink(struct shortage shortage);

/* Whether the group has hooks or direct shrinkers that come before its overdraft. */
bool may_make_room(uint32_t slot);

/*
 * appeal.c: true, after a wait, if the charge should be tried again. If its `appealed_ms` is no
 * longer 0 when it ends, appeal_withdraw must follow.
 */
bool appeal(struct charge *charge, struct shortage shortage);
void appeal_withdraw(uint64_t *appealed_ms);

/* abort.c: prints the group that has no room, with its ancestors and descendants. */
_Noreturn void abort_at_max(struct shortage shortage);

/* high.c: after a charge that ended above a high. Sleeps if such a group is throttled. */
void high_add_debt(uint32_t slot, uint64_t bytes);

/* Runs the shrinkers that would follow such a charge, for one that can get no memory without. */
void high_reclaim_early(uint32_t slot, uint64_t bytes);

/* room.c: the total and the container. `has_budget` is whether the environment gave one. */
void room_start(bool has_budget);

/* Makes the resident_claim for `bytes` more, if the readings allow. Callers may hold any lock. */
bool room_claim(size_t bytes);

/*
 * After this thread's claim has failed: takes new readings. True if they have room, which is then
 * claimed. Otherwise names the limit, or leaves `*shortage` as it is if no claim has failed.
 * A request that is waiting its turn asks for no sample, because a pacer takes them anyway.
 */
bool room_renew(struct shortage *shortage, bool is_waiting);

/* Comes every few hundred KiB of growth or of frees. Sleeps if the total is over a high. */
void room_look(uint64_t grown_bytes);

/* After a refusal, so that the program can report it. It closes once there is room again. */
void room_open_reserve(struct shortage shortage);

/* percent.c: comes before a limit is written. See PERCENT_CEILING for their numbers. */
void percent_note(uint32_t slot, unsigned limit, bool is_percent);

/* True if the container's size has changed a limit. It may miss the last half second. */
bool percent_follow(uint32_t slot);
void percent_follow_all(void); /* Misses nothing. */

/* events.c: counts an enum group_event. Leaves errno alone. */
void event_record(uint32_t slot, unsigned event);
void events_before_fork(void);
void events_after_fork(bool in_child);

/* callback.c: under RANK_CALLBACKS, forgets the runs of the threads that have vanished. */
void callbacks_after_fork_in_child(void);

/* ---- alloc/profile/profile.c: see alloc/object/sampling.h. None allocates or sets errno. ---- */

/* Makes the file. Returns 0 or an error number, which is EBUSY the second time. */
int profile_open(const char *folder, uint64_t interval_bytes);

/* Follows profile_is_due. `caller` is the return address at which the stack begins. */
void profile_sample(const void *object, size_t size, size_t cost, owner_id owner,
                    const void *caller);

/* Both come while the object's old owner is still kept in use. */
void profile_forget(const void *object);
void profile_transfer(const void *object, owner_id to);

/* Files a sample under another address, or for NULL drops it. False if there is none. */
bool profile_move(const void *from, const void *to);

/* The group has counted an oom event. */
void profile_note_refusal(uint32_t slot);

/* The child starts with no samples: what it inherits is in its parent's file. */
void profile_after_fork_in_child(void);

/* ---- alloc/libc/code.c ---- */

void code_find_real_clock(void); /* Sets host_read_clock, at start-up. */

/* Adds the name of the exported function at an address in a file, if that is loaded. */
void code_add_function_name(struct text *text, const struct profile_module *file,
                            uintptr_t address);

/* ---- alloc/libc/glibc and musl ---- */

/* Around a call that may take the loader's lock. The second takes the result of the first. */
bool walk_begin(void);
void walk_end(bool is_locked);

/* It is such a call. Any address will do, but only a frame's stays loaded. */
bool code_find_module(uintptr_t address, struct host_module *module);

#endif
