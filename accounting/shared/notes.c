#include "accounting/shared/notes.h"

#include "accounting/ledger/row.h"
#include "base/hooks.h"
#include "base/os.h"
#include "base/resident.h"
#include "base/syscall.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

/* A member's identity is its tag << ROLE_BITS | its role. */
#define ROLE_BITS 2
#define ROLE_MASK ((1U << ROLE_BITS) - 1)

/* A request is its size << REQUEST_BITS | its cgm_request, below two flags. */
#define REQUEST_BITS 2
#define REQUEST_MASK ((1U << REQUEST_BITS) - 1)
#define REQUEST_BY_CONTAINER ((uint64_t)1 << 62)
#define REQUEST_BYTES_MAX (UINT64_MAX >> (REQUEST_BITS + 2))

/* A supervisor's sample_notes. The first holds the tag of its identity once it has written them. */
enum {
    SAMPLE_TAG,
    SAMPLE_COUNT,
    SAMPLE_FIELDS
};

/* A group's total peak is in KiB, above the low bits of the group's serial number. */
#define PEAK_TAG_BITS 20
#define PEAK_TAG_MASK ((1U << PEAK_TAG_BITS) - 1)

/* No namespace has this number. Release 0.1 writes 0 there, and reads only the pid's half. */
#define UNKNOWN_NAMESPACE 1

/* Nothing else depends on these or on a note, so relaxed access is enough unless it says so. */
static _Atomic int64_t own_usage;
static _Atomic bool is_supervisor;
static uint32_t own_namespace = UNKNOWN_NAMESPACE;

/* The state's cell counts its writes, so this differs for each process that takes the place. */
static uint32_t tag_of(uint64_t state_word)
{
    return (uint32_t)(state_word / STAMP_STEP) << ROLE_BITS;
}

/* The child of a fork must not write its parent's notes. */
static struct ledger_member *own_record(void)
{
    return ledger_is_shared() && ledger.self != 0 && !member_must_join()
               ? ledger_member(ledger.self)
               : NULL;
}

void notes_publish_held(void)
{
    struct ledger_member *record = own_record();

    if (record == NULL || load_relaxed(&is_supervisor))
        return;

    /* Threads may store out of order. The fence makes the last to store see the last change. */
    for (size_t stored = SIZE_MAX, held; (held = resident_bytes()) != stored; stored = held)
        atomic_exchange_explicit(&record->held_note, held, memory_order_seq_cst);
}

void notes_start(void)
{
    struct ledger_member *record = ledger_member(ledger.self);
    struct stat status = {.st_ino = UNKNOWN_NAMESPACE};

    SYSCALL(newfstatat, AT_FDCWD, "/proc/self/ns/pid", &status);
    own_namespace = (uint32_t)status.st_ino;
    store_relaxed(&record->pid, (uint64_t)own_namespace << 32 | (uint32_t)SYSCALL(getpid, 0));
    store_relaxed(&own_usage, 0);
    store_relaxed(&is_supervisor, false);
    store_relaxed(&record->peak_note, 0);
    store_relaxed(&ledger.log->request_note, 0);
    notes_publish_held();
    /* Release pairs with identity_of, whose caller then reads no earlier process's notes. */
    store_release(&record->identity_note, tag_of(load_relaxed(&record->state.word)));
}

int member_pid(uint32_t index)
{
    uint64_t word = load_relaxed(&ledger_member(index)->pid);
    uint32_t namespace = (uint32_t)(word >> 32);

    return namespace == own_namespace || namespace == 0 ? (int32_t)word : PID_ELSEWHERE;
}

uint32_t member_namespace(uint32_t index)
{
    uint32_t namespace = (uint32_t)(load_relaxed(&ledger_member(index)->pid) >> 32);

    return namespace != UNKNOWN_NAMESPACE ? namespace : 0;
}

void notes_add_usage(uint64_t delta)
{
    struct ledger_member *record = delta != 0 ? own_record() : NULL;

    if (record == NULL)
        return;

    int64_t usage = add_relaxed(&own_usage, (int64_t)delta) + (int64_t)delta;

    /* A dead parent's bytes were billed to us without passing through here. */
    if (usage < 0)
        store_relaxed(&own_usage, 0);
    else
        raise_to(&record->peak_note, (uint64_t)usage);
}

uint64_t notes_own_usage(void)
{
    int64_t usage = load_relaxed(&own_usage);

    return usage > 0 ? (uint64_t)usage : 0;
}

void notes_supervise(enum role role, uint64_t managed_bytes)
{
    struct ledger_member *record = ledger_member(ledger.self);

    store_relaxed(&is_supervisor, true);
    store_relaxed(&record->held_note, managed_bytes);
    store_release(&record->identity_note,
                  (load_relaxed(&record->identity_note) & ~(uint64_t)ROLE_MASK) | role);
}

/* 0 if the process in that place has written no notes. */
static uint64_t identity_of(const struct ledger_member *record, uint64_t state_word)
{
    uint64_t identity = load_acquire(&record->identity_note);

    return ((uint32_t)identity & ~ROLE_MASK) == tag_of(state_word) ? identity : 0;
}

void notes_report(const cgm_sample *sample)
{
    _Atomic uint64_t *notes = ledger.file->log_annexes[ledger.self].sample_notes;
    uint64_t fields[sizeof(*sample) / sizeof(uint64_t)];

    memcpy(fields, sample, sizeof(fields));
    for (size_t i = 0; i < ARRAY_COUNT(fields); i++)
        store_release(&notes[SAMPLE_FIELDS + i], fields[i]);
    /* These releases pair with read_sample, which then sees this report or a later one. */
    store_release(&notes[SAMPLE_COUNT], load_relaxed(&notes[SAMPLE_COUNT]) + 1);
    store_release(&notes[SAMPLE_TAG],
                  tag_of(load_relaxed(&ledger_member(ledger.self)->state.word)));
}

/* Of the supervisor at `index`. Returns a count that rises with each report, or 0 for none. */
static uint64_t read_sample(uint32_t index, cgm_sample *sample)
{
    const _Atomic uint64_t *notes = ledger.file->log_annexes[index].sample_notes;
    uint64_t fields[sizeof(*sample) / sizeof(uint64_t)];

    *sample = (cgm_sample){0};
    if (load_acquire(&notes[SAMPLE_TAG]) != tag_of(load_relaxed(&ledger_member(index)->state.word)))
        return 0;

    uint64_t count = load_acquire(&notes[SAMPLE_COUNT]);

    /* Backwards, so that whoever sees a field sees those before it at least as new. */
    for (size_t i = ARRAY_COUNT(fields); i-- > 0;)
        fields[i] = load_acquire(&notes[SAMPLE_FIELDS + i]);
    memcpy(sample, fields, sizeof(fields));
    return count;
}

/* A busy ledger would never let one transaction read them all, so the sums are estimates. */
static void add_rows(uint32_t index, uint32_t slot, cgm_member *member)
{
    uint32_t row = cell_read(&ledger_member(index)->first_row);

    for (uint32_t left = ledger_row_count(); left > 0 && row != 0; left--) {
        struct row_holder holder = row_holder(ledger_row(row));
        uint32_t group = cell_read(&ledger_row(row)->group);
        uint64_t bytes = row_bytes(row);

        if (holder.member != index)
            break;
        if (holder.kind == ROW_HOME && member->home == 0)
            member->home = group_handle(group);
        if (holder.kind == ROW_UNMANAGED && group_is_within(group, slot)) {
            member->supervised = group_handle(group);
            member->reported_unmanaged += bytes;
        }
        if (holder.kind == ROW_EXPLICIT)
            member->explicit_bytes += bytes;
        if (holder.kind == ROW_OBJECTS || holder.kind == ROW_OWN_OBJECTS) {
            member->objects += bytes;
            member->charged += row_is_billed(holder) ? bytes : 0;
        }
        row = cell_read(&ledger_row(row)->next);
    }
    member->charged += member->explicit_bytes;
}

bool notes_read(uint32_t index, uint32_t slot, cgm_member *member)
{
    const struct ledger_member *record = ledger_member(index);
    uint64_t state_word = load_acquire(&record->state.word);
    uint64_t identity = identity_of(record, state_word);
    enum role role = identity & ROLE_MASK;

    *member = (cgm_member){.id = state_word / STAMP_STEP * STAMP_STEP | index,
                           .pid = (pid_t)load_relaxed(&record->pid),
                           .pid_namespace = member_namespace(index)};
    if ((uint32_t)state_word != MEMBER_LIVE || member->pid == 0)
        return false;
    add_rows(index, slot, member);

    bool is_within = member->supervised != 0 || group_is_within(handle_slot(member->home), slot);

    member->held = member->objects;
    member->peak = member->charged;
    if (role == ROLE_NONE || member->supervised == 0) {
        member->supervised = 0;
    } else {
        cgm_sample sample;

        member->report_count = read_sample(index, &sample);
        memcpy(member->reported_words, sample.words, sizeof(sample.words));
        member->reported_managed = load_relaxed(&record->held_note);
        member->flags = role == ROLE_PACER ? CGM_SUPERVISE_PACE : 0;
    }
    if (identity != 0 && role == ROLE_NONE) {
        uint64_t request = load_relaxed(&ledger.file->logs[index].request_note);

        member->held = load_relaxed(&record->held_note);
        member->peak = max_u64(member->charged, load_relaxed(&record->peak_note));
        member->request = request & REQUEST_MASK;
        member->request_bytes = request >> REQUEST_BITS & REQUEST_BYTES_MAX;
        member->wants_sample = (request & REQUEST_WANTS_SAMPLE) != 0;
        member->request_limit =
            request & REQUEST_BY_CONTAINER ? CGM_REFUSED_BY_CONTAINER : CGM_REFUSED_BY_MAX;
    }
    return is_within && load_acquire(&record->state.word) == state_word;
}

static bool next_supervisor(uint32_t *index, cgm_member *member)
{
    while (ledger_is_shared() && ++*index < ledger_member_count()) {
        const struct ledger_member *record = ledger_member(*index);

        if ((identity_of(record, load_acquire(&record->state.word)) & ROLE_MASK) != ROLE_NONE &&
            notes_read(*index, ROOT_GROUP, member) && member->supervised != 0)
            return true;
    }
    return false;
}

uint64_t notes_sum_reports(uint32_t slot, cgm_sample *parts)
{
    uint64_t bytes = 0;
    cgm_member member;
    cgm_sample sample;

    /* Every process has some memory outside malloc, so this spares most groups the search. */
    if (txn_read_wide(&ledger_group(slot)->unmanaged_bytes) == 0)
        return 0;
    for (uint32_t index = 0; next_supervisor(&index, &member);) {
        if (!group_is_within(handle_slot(member.supervised), slot))
            continue;
        bytes += member.reported_managed + member.reported_unmanaged;
        read_sample(index, &sample);
        parts->anon += sample.anon;
        parts->shmem += sample.shmem;
        parts->pagetables += sample.pagetables;
        parts->swap += sample.swap;
    }
    return bytes;
}

enum role notes_role_over(uint32_t slot, bool wakes)
{
    enum role highest = ROLE_NONE;
    cgm_member member;

    for (uint32_t index = 0; next_supervisor(&index, &member);) {
        if (!group_is_within(slot, handle_slot(member.supervised)))
            continue;
        highest = (enum role)max_u64(highest, member.flags != 0 ? ROLE_PACER : ROLE_SUPERVISOR);

        /* Should the pid be another process's by now, this signal does it no harm. */
        if (wakes && member.report_count != 0 && member.pid > 0 && !os_is_sandboxed() &&
            member.pid_namespace == member_namespace(ledger.self))
            SYSCALL(kill, member.pid, SIGCHLD);
    }
    return highest;
}

cgm_request notes_request(uint32_t index)
{
    return load_relaxed(&ledger.file->logs[index].request_note) & REQUEST_MASK;
}

/* Whoever sees an answer also sees the total that came before it. */
bool notes_edit_request(uint32_t index, uint64_t mask, uint64_t from, uint64_t to, uint64_t bytes)
{
    _Atomic uint64_t *note = &ledger.file->logs[index].request_note;
    uint64_t request = load_acquire(note);
    uint64_t replaced = mask | (bytes != 0 ? REQUEST_BYTES_MAX << REQUEST_BITS : 0);

    to |= min_u64(bytes, REQUEST_BYTES_MAX) << REQUEST_BITS;
    while ((request & mask) == from) {
        if (atomic_compare_exchange_weak(note, &request, (request & ~replaced) | to))
            return true;
    }
    return false;
}

bool notes_change_request(uint32_t index, cgm_request from, cgm_request to, uint64_t bytes)
{
    return notes_edit_request(index, REQUEST_MASK, from, to, bytes);
}

void notes_name_limit(cgm_refusal limit)
{
    uint64_t flag = limit == CGM_REFUSED_BY_CONTAINER ? REQUEST_BY_CONTAINER : 0;

    notes_edit_request(ledger.self, REQUEST_BY_CONTAINER, flag ^ REQUEST_BY_CONTAINER, flag, 0);
}

static uint64_t peak_tag(uint32_t slot)
{
    return wide_read(&ledger_group(slot)->serial) & PEAK_TAG_MASK;
}

uint64_t notes_total_peak(uint32_t slot)
{
    uint64_t note = load_acquire(&ledger_group(slot)->total_peak_note);

    return (note & PEAK_TAG_MASK) == peak_tag(slot) ? (note >> PEAK_TAG_BITS) * KIB : 0;
}

void notes_set_total_peak(uint32_t slot, uint64_t bytes)
{
    _Atomic uint64_t *note = &ledger_group(slot)->total_peak_note;
    uint64_t wanted =
        min_u64(bytes / KIB, UINT64_MAX >> PEAK_TAG_BITS) << PEAK_TAG_BITS | peak_tag(slot);
    uint64_t found = load_relaxed(note);

    while ((bytes == 0 || found < wanted || (found & PEAK_TAG_MASK) != peak_tag(slot)) &&
           !atomic_compare_exchange_weak(note, &found, wanted))
        continue;
}
