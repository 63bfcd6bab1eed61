#include "accounting/pressure/events.h"

#include "accounting/shared/file.h"
#include "accounting/stock/obj_cgroup.h"
#include "base/lock.h"
#include "base/meta.h"
#include "base/syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>

#define BUCKET_COUNT 64
#define EVENTFD_FLAGS (EFD_CLOEXEC | EFD_NONBLOCK)

/* A watch holds no reference to its group, so it does not keep a removed group in the ledger. */
struct watch {
    struct watch *next;
    cgm_group group;
    int descriptor;
    pid_t creator;     /* Tells a child from its parent even if no fork handler ran. */
    bool is_inherited; /* The descriptor is still the parent's, so we do not wake it. */
};

/* Waking is a system call, so each bucket has a lock of its own. */
static struct bucket {
    struct lock lock;
    struct watch *first;
} buckets[BUCKET_COUNT];

static struct bucket *lock_bucket(uint32_t slot)
{
    struct bucket *bucket = &buckets[slot % BUCKET_COUNT];

    lock_take(&bucket->lock, RANK_WATCHES);
    return bucket;
}

/* A count that has reached the top stays there. */
static void count_watch(uint32_t slot, int delta)
{
    _Atomic uint8_t *count = &ledger_group(slot)->options[OPTION_WATCHED];
    uint8_t seen = load_relaxed(count);

    while (seen != UINT8_MAX && seen + delta >= 0 &&
           !atomic_compare_exchange_weak(count, &seen, (uint8_t)(seen + delta)))
        continue;
}

/*
 * The count of watches and those of events are sequentially consistent. One thread counts an event
 * and then reads the first, and a new watcher does the reverse, so one of them sees the other.
 */
bool events_wake(uint32_t slot)
{
    static const uint64_t one = 1;

    if (atomic_load(&ledger_group(slot)->options[OPTION_WATCHED]) == 0)
        return false;
    if (ledger_is_shared()) {
        SYSCALL(utimensat, AT_FDCWD, ledger_file_path());
        return true;
    }

    struct bucket *bucket = lock_bucket(slot);

    for (struct watch *watch = bucket->first; watch != NULL; watch = watch->next) {
        if (watch->group == group_handle(slot) && !watch->is_inherited)
            SYSCALL(write, watch->descriptor, &one, sizeof(one));
    }
    lock_release(&bucket->lock, RANK_WATCHES);
    return true;
}

void event_record(uint32_t slot, unsigned event)
{
    atomic_fetch_add(&ledger_group(slot)->local_events[event], 1);
    FOR_EACH_LEVEL (level, slot)
        atomic_fetch_add(&ledger_group(level)->events[event], 1);

    FOR_EACH_LEVEL (level, slot) {
        if (events_wake(level) && ledger_is_shared())
            break; /* One touch of the file reaches every watch. */
    }
}

static int open_inotify(void)
{
    /* The path must still lead to our ledger. */
    int file = ledger_file_open(O_RDWR);

    if (file < 0)
        return file == -ENOENT ? -ESTALE : file;
    SYSCALL(close, file);

    int descriptor = (int)SYSCALL(inotify_init1, IN_CLOEXEC | IN_NONBLOCK);

    if (descriptor < 0)
        return descriptor;

    long result = SYSCALL(inotify_add_watch, descriptor, ledger_file_path(), IN_ATTRIB);

    if (result >= 0)
        return descriptor;
    SYSCALL(close, descriptor);
    return (int)result;
}

int events_watch(cgm_group group)
{
    int descriptor = ledger_is_shared() ? open_inotify() : (int)SYSCALL(eventfd2, 0, EVENTFD_FLAGS);

    if (descriptor < 0)
        return descriptor;

    struct watch *watch = meta_alloc(sizeof(*watch));

    if (watch == NULL) {
        SYSCALL(close, descriptor);
        return -ENOMEM;
    }
    *watch = (struct watch){.group = group, descriptor, (pid_t)SYSCALL(getpid, 0), false};

    struct bucket *bucket = lock_bucket(handle_slot(group));

    watch->next = bucket->first;
    bucket->first = watch;
    count_watch(handle_slot(group), 1);
    lock_release(&bucket->lock, RANK_WATCHES);
    return descriptor;
}

static struct watch *unlink_watch(int descriptor)
{
    struct watch *watch = NULL;

    for (uint32_t i = 0; watch == NULL && i < BUCKET_COUNT; i++) {
        struct bucket *bucket = lock_bucket(i);
        struct watch **link = &bucket->first;

        while ((watch = *link) != NULL && watch->descriptor != descriptor)
            link = &watch->next;
        if (watch != NULL)
            *link = watch->next;
        lock_release(&bucket->lock, RANK_WATCHES);
    }
    return watch;
}

int events_unwatch(int descriptor)
{
    AUTO_PUT struct obj_cgroup *objcg = NULL;
    struct watch *watch = unlink_watch(descriptor);

    if (watch == NULL)
        return EBADF;

    /* On a shared ledger, the count for an inherited watch is the parent's. */
    bool is_counted = !ledger_is_shared() || watch->creator == SYSCALL(getpid, 0);

    if (is_counted && obj_cgroup_open(watch->group, &objcg) == 0)
        count_watch(handle_slot(watch->group), -1);
    SYSCALL(close, descriptor);
    meta_free(watch, sizeof(*watch));
    return 0;
}

void events_before_fork(void)
{
    for (uint32_t i = 0; i < BUCKET_COUNT; i++)
        lock_bucket(i);
}

/*
 * A private ledger is copied, so the child gets an eventfd of its own under the same number.
 * It starts out readable, in case the parent's was.
 */
static bool renew(const struct watch *watch)
{
    long fresh = ledger_is_shared() ? -1 : SYSCALL(eventfd2, 1, EVENTFD_FLAGS);

    if (fresh < 0)
        return false;

    long result = SYSCALL(dup3, fresh, watch->descriptor, O_CLOEXEC);

    SYSCALL(close, fresh);
    return result >= 0;
}

void events_after_fork(bool in_child)
{
    for (struct bucket *bucket = buckets; bucket < buckets + BUCKET_COUNT; bucket++) {
        for (struct watch *watch = bucket->first; in_child && watch != NULL; watch = watch->next)
            watch->is_inherited = !renew(watch);
        lock_release(&bucket->lock, RANK_WATCHES);
    }
}
