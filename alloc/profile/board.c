#include "alloc/profile/board.h"

#include "alloc/profile/sample_file.h"
#include "base/os.h"
#include "base/syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#define SEAT_COUNT 4096
#define SEAT_BEING_TAKEN 1
#define TALLY_COUNT 4096
#define TALLY_CHOICES 8

/* Asking after a process takes system calls, so a peak may be this much out for each. */
#define SLACK_BYTES (256 * KIB)

struct tally {
    _Atomic uint64_t key; /* Another path may take it over while it has no live bytes. */
    _Atomic uint64_t live_bytes;
    _Atomic uint64_t ranks[PROFILE_MOMENTS];
};

static struct board {
    _Atomic uint64_t id;
    _Atomic uint64_t seats_used;
    struct seat {
        _Atomic uint64_t started_ns; /* 0 if it is free. With the pid, it names a file. */
        _Atomic uint64_t pid;
    } seats[SEAT_COUNT];
    struct tally tallies[TALLY_COUNT];
} * board;

static struct seat *own_seat;
static int64_t slack_bytes; /* What we may add before a new peak makes us look for the dead. */
static uint64_t buried_at;  /* On the file's clock. */

/* ---- Tallies ---- */

static struct tally *tally_of(const struct profile_group *group)
{
    return board == NULL || group->tally == 0 ? NULL
                                              : &board->tallies[(group->tally - 1) % TALLY_COUNT];
}

/* Of the idle tallies, the one with the lowest peak is the least loss. */
static uint64_t find_tally(uint64_t key)
{
    struct tally *first = &board->tallies[key % (TALLY_COUNT - TALLY_CHOICES)], *idle = NULL;
    uint64_t idle_key = 0;

    for (struct tally *each = first; each < first + TALLY_CHOICES; each++) {
        uint64_t its_key = each->key;

        if (its_key == key)
            return (uint64_t)(each - board->tallies) + 1;
        if (each->live_bytes == 0 &&
            (idle == NULL || each->ranks[PROFILE_PEAK] < idle->ranks[PROFILE_PEAK])) {
            idle = each;
            idle_key = its_key;
        }
    }
    if (idle == NULL)
        return 0;
    if (atomic_compare_exchange_strong(&idle->key, &idle_key, key))
        idle->ranks[PROFILE_PEAK] = idle->ranks[PROFILE_REFUSAL] = 0;
    else if (idle_key != key)
        return 0;
    return (uint64_t)(idle - board->tallies) + 1;
}

static void take_moment(const struct profile_header *file, struct profile_group *group,
                        enum profile_moment moment, uint64_t rank)
{
    if (rank <= *profile_rank(group, moment))
        return;
    group->moments[moment] = file->clock;
    group->unseen_bytes[moment] = file->outside_bytes + file->lost_bytes;
    compiler_barrier();
    *profile_rank(group, moment) = rank;
}

/* Nothing in the group has changed since we last looked, so now is as good as then. */
static void catch_up(const struct profile_header *file, struct profile_group *group)
{
    const struct tally *tally = tally_of(group);

    for (unsigned moment = 0; tally != NULL && moment < PROFILE_MOMENTS; moment++)
        take_moment(file, group, moment, tally->ranks[moment]);
}

/* ---- Seats ---- */

/* The process had a part in the moments so far, and has none in later ones. */
static void withdraw(struct profile_header *file, uint64_t used_bytes)
{
    for (uint64_t offset = sizeof(*file); offset + sizeof(struct profile_group) <= used_bytes;) {
        struct profile_group *group = (void *)((char *)file + offset);

        if (group->record.kind == PROFILE_GROUP && group->live_bytes != 0 &&
            tally_of(group) != NULL) {
            catch_up(file, group);
            tally_of(group)->live_bytes -= group->live_bytes;
        }
        offset += max_u64(align_down(group->record.bytes, 8), 8);
    }
    file->has_left = true;
}

/* Does for a process that was killed, or called exec, what it would have done at exit. */
static void bury_if_dead(struct seat *seat)
{
    uint64_t started_ns = seat->started_ns, pid = seat->pid;

    if (started_ns <= SEAT_BEING_TAKEN || started_ns == sample_file->started_ns)
        return;

    long descriptor = sample_file_open((uint32_t)pid, started_ns, 0);
    bool is_dead =
        descriptor < 0 ? descriptor == -ENOENT : SYSCALL(flock, descriptor, LOCK_SH | LOCK_NB) == 0;

    if (is_dead && atomic_compare_exchange_strong(&seat->started_ns, &started_ns, 0)) {
        long bytes = SYSCALL(lseek, descriptor, 0, SEEK_END);
        long address = sample_file_map(descriptor, (size_t)bytes);
        struct profile_header *file = (void *)address;

        if (address >= 0) {
            withdraw(file, min_u64(file->used_bytes, (uint64_t)bytes));
            SYSCALL(munmap, address, bytes);
        }
    }
    slack_bytes += is_dead ? 0 : (int64_t)SLACK_BYTES;
    if (descriptor >= 0)
        SYSCALL(close, descriptor);
}

static void bury_the_dead(void)
{
    uint64_t count = min_u64(board->seats_used, SEAT_COUNT);

    /* If we have lost sight of the folder, a missing file says nothing. */
    if (count < (own_seat == NULL ? 1 : 2) || os_is_sandboxed() ||
        SYSCALL(faccessat, AT_FDCWD, sample_folder, F_OK) != 0)
        return;
    slack_bytes = 0;
    for (uint64_t i = 0; i < count; i++)
        bury_if_dead(&board->seats[i]);
    slack_bytes = (int64_t)max_u64((uint64_t)slack_bytes, SLACK_BYTES);
    buried_at = sample_file->clock;
}

/* Each process holds a shared lock through its mapping. All the blocks are taken at once. */
static long map_board(long descriptor)
{
    bool is_first = SYSCALL(flock, descriptor, LOCK_EX | LOCK_NB) == 0;

    if ((!is_first && SYSCALL(flock, descriptor, LOCK_SH) != 0) ||
        SYSCALL(fallocate, descriptor, 0, 0, sizeof(*board)) != 0)
        return -1;

    long address = sample_file_map(descriptor, sizeof(*board));

    /* Another may get in as the lock is changed, and clear it again. We have no seat yet. */
    if (is_first && address >= 0) {
        if (((struct board *)address)->id != 0)
            memset((void *)address, 0, sizeof(*board));
        while (SYSCALL(flock, descriptor, LOCK_SH) == -EINTR)
            continue;
    }
    return address;
}

static void take_seat(void)
{
    for (size_t i = 0; i < SEAT_COUNT && own_seat == NULL; i++) {
        if (atomic_compare_exchange_strong(&board->seats[i].started_ns, &(uint64_t){0},
                                           SEAT_BEING_TAKEN)) {
            own_seat = &board->seats[i];
            own_seat->pid = sample_file->pid;
            own_seat->started_ns = sample_file->started_ns;
            raise_to(&board->seats_used, i + 1);
            atomic_compare_exchange_strong(&board->id, &(uint64_t){0}, sample_file->started_ns);
            sample_file->board = board->id;
        }
    }
}

void board_join(void)
{
    long descriptor = sample_file_open(0, 0, O_CREAT);
    long address =
        descriptor < 0 || os_limit(RLIMIT_FSIZE) < sizeof(*board) ? -1 : map_board(descriptor);

    SYSCALL(close, descriptor);
    if (address < 0)
        return;
    board = (void *)address;
    bury_the_dead();
    take_seat();
    slack_bytes = 0;
    if (own_seat == NULL)
        board_forget();
}

void board_leave(void)
{
    if (board == NULL)
        return;
    atomic_compare_exchange_strong(&own_seat->started_ns, &(uint64_t){sample_file->started_ns}, 0);
    withdraw(sample_file, sample_file->used_bytes);
    board_forget();
}

void board_forget(void)
{
    if (board != NULL)
        SYSCALL(munmap, board, sizeof(*board));
    board = NULL;
    own_seat = NULL;
}

/* ---- Moments ---- */

void board_catch_up(struct profile_group *group)
{
    if (board != NULL && group->live_bytes == 0)
        group->tally = find_tally(group->path_key);
    catch_up(sample_file, group);
}

void board_add(struct profile_group *group, uint64_t bytes)
{
    /* Our tally was idle, so a level above may have taken it since we caught up. */
    if (tally_of(group) != NULL && group->live_bytes == 0)
        group->tally = find_tally(group->path_key);

    struct tally *tally = tally_of(group);
    uint64_t total = group->live_bytes += bytes;

    if (tally != NULL)
        total = atomic_fetch_add(&tally->live_bytes, bytes) + bytes;
    if ((int64_t)bytes < 0)
        return;
    slack_bytes -= group->depth == 0 ? (int64_t)bytes : 0;
    if (tally != NULL && total > tally->ranks[PROFILE_PEAK]) {
        if (slack_bytes <= (int64_t)bytes && buried_at != sample_file->clock)
            bury_the_dead();
        total = tally->live_bytes;
    }
    if (tally == NULL || raise_to(&tally->ranks[PROFILE_PEAK], total))
        take_moment(sample_file, group, PROFILE_PEAK, total);
}

void board_note_refusal(struct profile_group *group)
{
    struct tally *tally = tally_of(group);
    uint64_t rank = max_u64(os_time_of_day_ns(), group->refusal + 1);

    if (tally != NULL) {
        bury_the_dead();
        raise_to(&tally->ranks[PROFILE_REFUSAL], rank);
    }
    take_moment(sample_file, group, PROFILE_REFUSAL, rank);
}
