#include "accounting/shared/view.h"

#include "accounting/ledger/page_counter.h"
#include "accounting/shared/file.h"
#include "accounting/shared/file_lock.h"
#include "accounting/shared/image.h"
#include "accounting/shared/tree_copy.h"
#include "accounting/stock/home.h"
#include "accounting/stock/obj_cgroup.h"
#include "base/os.h"
#include "base/syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>

/* A full table has four names to a bucket. Chosen names could make linking them quadratic. */
#define BUCKET_NAMES_MAX 255

struct image {
    struct ledger_file file;
    bool is_alive[MEMBER_MASK + 1];
    uint8_t names_in_bucket[NAME_BUCKETS];
};

/* Leaves the image as the ledger. That of a busy file is used although it could not be checked. */
static int read_image(struct image *image, int descriptor, int locks)
{
    if (ledger_file_is_new(descriptor)) {
        ledger_use_file(&image->file);
        group_format_ledger();
        return 0;
    }

    int format = ledger_file_format(descriptor);
    int error = format < 0 ? -format : image_read(&image->file, descriptor);

    if (format < 0 || (error != 0 && error != EAGAIN))
        return error;
    for (uint32_t index = 1; index < ledger_member_count(); index++) {
        image->is_alive[index] = cell_read(&ledger_member(index)->state) == MEMBER_LIVE &&
                                 members_are_locked(locks, index, 1);
    }
    return 0;
}

/* Marks the groups that a reaper would leave. False if their names were chosen to collide. */
static bool choose_groups(struct image *image, struct tree_copy *copy)
{
    for (uint32_t slot = ROOT_GROUP + 1; slot < copy->group_count; slot++) {
        const struct ledger_group *group = &image->file.groups[slot];

        if (!group_is_live(group))
            continue;
        /* A record that was read while it changed is left out. */
        if (!group_name_is_intact(slot))
            store_relaxed(&image->file.groups[slot].state.word, GROUP_FREE);
        else if (image->names_in_bucket[group->name_hash % NAME_BUCKETS]++ == BUCKET_NAMES_MAX)
            return false;
        else if (group_option(group, OPTION_PERSIST))
            tree_copy_want(copy, tree_copy_handle(copy, slot));
    }
    for (uint32_t index = 1; index < ledger_row_count(); index++) {
        const struct ledger_row *row = ledger_row(index);

        if (image->is_alive[row_holder(row).member])
            tree_copy_want(copy, tree_copy_handle(copy, cell_read(&row->group)));
    }
    return true;
}

/* As a reaper would, this bills a child for what it inherited from a process that has ended. */
static int copy_usage(const struct image *image, const struct tree_copy *copy,
                      const struct ledger_row *row)
{
    struct row_holder holder = row_holder(row);
    uint64_t bytes = wide_read(&row->bytes);
    uint32_t slot = cell_read(&row->group);
    uint32_t own_row;

    if (!image->is_alive[holder.member] || image->is_alive[holder.payer] || bytes == 0 ||
        bytes > USAGE_MAX_BYTES || holder.kind == ROW_FREE || holder.kind == ROW_HOME ||
        holder.kind == ROW_UNBILLED || holder.kind >= ROW_KIND_COUNT ||
        tree_copy_handle(copy, slot) == 0)
        return 0;

    int error = row_open(group_survivor(slot), holder.kind, &own_row);

    if (error == 0 && holder.kind == ROW_UNMANAGED)
        page_counter_report(own_row, bytes);
    else if (error == 0)
        page_counter_try_charge(
            &(struct counter_charge){.row = own_row, .bytes = bytes, .enforcement = ENFORCE_NONE});
    return error;
}

/* Begins with the image as the ledger, and ends with the copy, or with no ledger. */
static int build_view(struct image *image)
{
    uint32_t row_count = ledger_row_count();
    struct tree_copy copy;

    if (!tree_copy_begin(&copy, &image->file, false))
        return ENOMEM;

    int error = choose_groups(image, &copy) ? 0 : EBADMSG;

    ledger_forget();
    if (error == 0 && !tree_copy_build(&copy))
        error = EBADMSG;
    for (uint32_t index = 1; error == 0 && index < row_count; index++)
        error = copy_usage(image, &copy, &image->file.rows[index]);
    tree_copy_end(&copy);
    if (error != 0)
        ledger_unmap_private(&ledger);
    return error;
}

static bool may_read(const char *path, const struct stat *status)
{
    uid_t user = (uid_t)SYSCALL(geteuid, 0);
    char absolute[PATH_MAX];

    return user == 0 || user == status->st_uid ||
           (os_full_path(path, absolute, sizeof(absolute)) == 0 && absolute[0] == '/' &&
            file_is_shared_with_us(absolute, status, S_IRGRP));
}

/* Another user's link could lead to a device, and opening one of those can have effects. */
static int open_to_read(const char *path)
{
    struct stat status = {0};
    long result = SYSCALL(newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW);
    bool follows = S_ISLNK(status.st_mode) &&
                   (status.st_uid == 0 || status.st_uid == (uid_t)SYSCALL(geteuid, 0));
    int descriptor =
        result < 0 ? (int)result : open_above_stderr(path, O_RDONLY | (follows ? 0 : O_NOFOLLOW));

    if (descriptor < 0)
        return descriptor;
    result = SYSCALL(fstat, descriptor, &status);
    if (result == 0)
        result = !S_ISREG(status.st_mode) ? -EBADMSG : may_read(path, &status) ? 0 : -EACCES;
    if (result == 0)
        return descriptor;
    SYSCALL(close, descriptor);
    return (int)result;
}

int ledger_view(const char *path)
{
    bool is_in_use = ledger_is_shared() || obj_cgroup_after(OWNER_NONE) != NULL;
    int descriptor = is_in_use ? -EBUSY : open_to_read(path);

    if (descriptor < 0)
        return -descriptor;

    const struct ledger before = ledger;
    struct image *image = os_map(sizeof(*image), 0, HUGE_NEVER);
    int locks = member_locks_locate(descriptor);
    int error = locks < 0 ? -locks : image == NULL ? ENOMEM : read_image(image, descriptor, locks);

    if (error == 0)
        error = build_view(image);
    if (image != NULL)
        os_unmap(image, sizeof(*image));
    member_locks_close(locks, descriptor);
    if (error != 0) {
        ledger = before;
        return error;
    }
    ledger_unmap_private(&before);
    return row_open(this_home.group, ROW_HOME, &this_home.row);
}
