#include "accounting/ledger/file_map.h"

#include "accounting/ledger/file.h"
#include "accounting/ledger/file_lock.h"
#include "accounting/ledger/group.h"
#include "base/os.h"
#include "base/syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define FILE_BYTES sizeof(struct ledger_file)
#define SET_UP_BYTE 0 /* Members lock the bytes from 1 up. */

/* The start of the header, which every format shares. */
struct signature {
    char magic[LEDGER_MAGIC_BYTES];
    uint32_t format;
};

static struct signature signature_of(int descriptor)
{
    struct signature signature = {0};

    ledger_file_must(SYSCALL(pread64, descriptor, &signature, sizeof(signature), 0),
                     "cannot read it");
    return signature;
}

/* Whether the file is empty, or has only what someone who is setting it up would write. */
static bool is_new(int descriptor)
{
    struct signature signature = signature_of(descriptor);
    uint64_t root_users = 0;

    if (memcmp(signature.magic, LEDGER_MAGIC, LEDGER_MAGIC_BYTES) == 0)
        return false;

    size_t size = (size_t)ledger_file_status(descriptor).st_size;

    if (size != FILE_BYTES && size != FORMAT_1_BYTES)
        return size == 0;
    for (size_t i = 0; i < LEDGER_MAGIC_BYTES; i++) {
        if (signature.magic[i] != 0 && signature.magic[i] != LEDGER_MAGIC[i])
            return false;
    }
    ledger_file_must(SYSCALL(pread64, descriptor, &root_users, sizeof(root_users),
                             offsetof(struct ledger_file, groups[ROOT_GROUP].users)),
                     "cannot read it");
    return root_users == 0 && signature.format <= LEDGER_FORMAT;
}

static long map_file(int descriptor, uint32_t format)
{
    size_t bytes = align_up(FILE_BYTES, os_page_bytes());
    long address = SYSCALL(mmap, NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor);

    if (address >= 0) {
        SYSCALL(madvise, address, bytes, MADV_DONTDUMP);
        SYSCALL(madvise, address, bytes, MADV_RANDOM); /* No read-ahead into the holes. */
        ledger_use_file((struct ledger_file *)address, format);
    }
    return address;
}

/* Every step can be repeated, so nobody waits for a process that stops or dies on the way. */
static int format_file(int descriptor)
{
    struct rlimit file_size = {.rlim_cur = RLIM_INFINITY};

    /* Passing this limit would raise SIGXFSZ. */
    SYSCALL(prlimit64, 0, RLIMIT_FSIZE, NULL, &file_size);
    if (file_size.rlim_cur < FILE_BYTES)
        return EFBIG;

    long result = SYSCALL(ftruncate, descriptor, FILE_BYTES);

    if (result >= 0)
        result = map_file(descriptor, LEDGER_FORMAT);
    if (result < 0)
        return (int)-result;

    int error = ledger_back_first_records();

    if (error != 0)
        return error;
    group_format_ledger();
    ledger.header->format = LEDGER_FORMAT;
    result = SYSCALL(pwrite64, descriptor, LEDGER_MAGIC, LEDGER_MAGIC_BYTES, 0);
    return result < 0 ? (int)-result : 0;
}

/* Each process that sets up holds a read lock, so one that fails empties the file only if alone. */
static void set_up_if_new(int descriptor)
{
    if (!is_new(descriptor))
        return;
    ledger_file_must(-file_lock_byte(descriptor, F_OFD_SETLKW, F_RDLCK, SET_UP_BYTE),
                     "cannot lock it");

    int error = is_new(descriptor) ? format_file(descriptor) : 0;

    file_lock_byte(descriptor, F_OFD_SETLK, F_UNLCK, SET_UP_BYTE);
    if (error == 0)
        return;
    if (file_lock_byte(descriptor, F_OFD_SETLK, F_WRLCK, SET_UP_BYTE) == 0 && is_new(descriptor))
        SYSCALL(ftruncate, descriptor, 0);
    /* Unlock before failing, because printing the message may block. */
    file_lock_byte(descriptor, F_OFD_SETLK, F_UNLCK, SET_UP_BYTE);
    ledger_file_fail("cannot set it up", error);
}

/* Returns the format. */
static uint32_t check_signature(int descriptor)
{
    struct signature signature = signature_of(descriptor);
    size_t size = (size_t)ledger_file_status(descriptor).st_size;
    size_t right_size = signature.format == 1 ? FORMAT_1_BYTES : FILE_BYTES;

    if (memcmp(signature.magic, LEDGER_MAGIC, min_u64(size, LEDGER_MAGIC_BYTES)) != 0)
        ledger_file_fail("not a cgmalloc ledger", 0);
    if (signature.format > LEDGER_FORMAT)
        report_and_exit("CGMALLOC_LEDGER \"%s\": format %u is newer than this release's %u",
                        ledger_file_path(), signature.format, LEDGER_FORMAT);
    if (size < right_size)
        ledger_file_fail("the file is truncated", 0);
    if (signature.format == 0 || size > right_size)
        ledger_file_fail("corrupt: wrong format or size", 0);
    return signature.format;
}

void ledger_file_map(int descriptor)
{
    set_up_if_new(descriptor);

    uint32_t format = check_signature(descriptor);

    if (!ledger_is_shared())
        ledger_file_must(map_file(descriptor, format), "cannot map it");
}
