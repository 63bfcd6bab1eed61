#include "alloc/profile/stack.h"

#include "alloc/profile/sample_file.h"
#include "alloc/profile/sites.h"
#include "alloc/profile/unwind.h"
#include "base/line_reader.h"
#include "base/lock.h"
#include "base/os.h"
#include "base/syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#define NAME_BYTES_MAX 1024

static const cgm_runtime *runtime; /* Under the lock. */

/* ---- Records ---- */

SPARSE static char path_buffer[PATH_MAX + 128]; /* Under the lock. */

/* The file at an address, or NULL. */
static const char *mapped_path(uintptr_t address)
{
    struct line_reader reader;
    const char *line;

    line_reader_open(&reader, "/proc/self/maps", path_buffer, sizeof(path_buffer));
    while ((line = line_reader_next(&reader)) != NULL) {
        uintptr_t end = 0;

        for (line += strcspn(line, "-") + 1; *line > ' '; line++)
            end = end * 16 + (uintptr_t)(*line <= '9' ? *line - '0' : *line - 'a' + 10);
        if (address < end)
            break;
    }
    line_reader_close(&reader);
    return line == NULL ? NULL : strchr(line, '/');
}

/*
 * The loader has no name for the program, and a relative one was good in a folder that the program
 * may since have left. The result lasts until the next call.
 */
static const char *full_path(const struct host_module *loaded)
{
    const char *name = loaded->map.l_name;

    if (name[0] == '/' || os_is_sandboxed())
        return name;

    /* This needs no descriptor. But after "ld.so PROGRAM", the executable is the loader. */
    if (name[0] == '\0' && (getauxval(AT_BASE) != 0 || loaded->map.l_ld == NULL)) {
        long length = SYSCALL(readlinkat, AT_FDCWD, "/proc/self/exe", path_buffer, PATH_MAX);

        path_buffer[length < 0 ? 0 : length] = '\0';
        return path_buffer;
    }

    /* We ask about its data, since some programs move their code to huge pages. */
    const char *mapped = mapped_path((uintptr_t)loaded->map.l_ld);

    return mapped != NULL ? mapped : name;
}

/* Another library may be loaded where one was unloaded, so the address alone is not the key. */
static uint32_t module_record(const struct host_module *loaded)
{
    uint64_t key =
        key_mix_bytes(key_mix(PROFILE_MODULE, loaded->build_id_bytes != 0 ? 0 : loaded->map.l_addr),
                      loaded->map.l_name, strlen(loaded->map.l_name));

    key = key_mix_bytes(key, loaded->build_id, loaded->build_id_bytes);

    uint32_t offset = record_find(key);

    if (offset != 0)
        return offset;

    const char *path = full_path(loaded);
    struct profile_module *module = record_begin(key, sizeof(*module) + strlen(path) + 1);
    struct stat status;

    if (module == NULL)
        return 0;
    module->bias = loaded->map.l_addr;
    module->build_id_bytes = min_u64(loaded->build_id_bytes, PROFILE_BUILD_ID_MAX);
    memcpy(module->path, path, strlen(path) + 1);
    if (loaded->build_id_bytes != 0) {
        memcpy(module->build_id, loaded->build_id, module->build_id_bytes);
    } else if (!os_is_sandboxed() && SYSCALL(newfstatat, AT_FDCWD, path, &status, 0) == 0) {
        module->file_bytes = (uint64_t)status.st_size;
        module->modified_ns =
            (uint64_t)status.st_mtim.tv_sec * 1000000000 + (uint64_t)status.st_mtim.tv_nsec;
    }
    return record_publish(PROFILE_MODULE);
}

static uint32_t function_record(const char *name, const char *file)
{
    size_t name_bytes = strnlen(name, NAME_BYTES_MAX), file_bytes = strnlen(file, PATH_MAX);
    uint64_t key =
        key_mix_bytes(key_mix_bytes(PROFILE_FUNCTION, name, name_bytes), file, file_bytes);
    uint32_t offset = record_find(key);
    struct profile_function *function =
        offset != 0 ? NULL : record_begin(key, sizeof(*function) + name_bytes + file_bytes + 2);

    if (function == NULL)
        return offset;
    memcpy(function->text, name, name_bytes);
    memcpy(function->text + name_bytes + 1, file, file_bytes);
    return record_publish(PROFILE_FUNCTION);
}

/* ---- The walk ---- */

struct walk {
    uint32_t count;
    uint64_t frames[PROFILE_FRAMES_MAX];
    bool is_out_of_room;

    /* Of the last frame's module. */
    uintptr_t start;
    uint32_t record;
    bool is_hidden;

    /* The runtime's frames, which wait for their places among the native ones. */
    const void *hidden[CGM_HIDDEN_MAX];
    uint32_t supplied_count, placed_count;
    uint64_t supplied[PROFILE_FRAMES_MAX];
    uintptr_t marks[PROFILE_FRAMES_MAX];
};

static int supply(void *argument, const cgm_frame *frame)
{
    struct walk *walk = argument;

    if (walk->supplied_count == PROFILE_FRAMES_MAX)
        return 0;

    uint32_t record = function_record(frame->function != NULL ? frame->function : "",
                                      frame->file != NULL ? frame->file : "");

    walk->is_out_of_room |= record == 0;
    walk->marks[walk->supplied_count] = (uintptr_t)frame->stack_mark;
    walk->supplied[walk->supplied_count++] =
        profile_frame(record, frame->line > 0 ? (uint64_t)frame->line : 0);
    return walk->supplied_count < PROFILE_FRAMES_MAX;
}

/* Adds the runtime's frames that lie below a native one. False if the stack ends with them. */
static bool place_supplied(struct walk *walk, uintptr_t stack_pointer)
{
    while (walk->placed_count < walk->supplied_count && walk->count < PROFILE_FRAMES_MAX &&
           walk->marks[walk->placed_count] < stack_pointer)
        walk->frames[walk->count++] = walk->supplied[walk->placed_count++];
    return walk->count < PROFILE_FRAMES_MAX &&
           (walk->supplied_count == 0 || walk->placed_count < walk->supplied_count);
}

static void enter_module(struct walk *walk, const struct host_module *loaded)
{
    walk->start = loaded->start;
    walk->record = 0;
    walk->is_hidden = loaded->is_ours && loaded->map.l_name[0] != '\0' && walk->count == 0;
    for (size_t i = 0; i < CGM_HIDDEN_MAX && walk->supplied_count != 0; i++)
        walk->is_hidden |= host_module_holds(loaded, (uintptr_t)walk->hidden[i]);
    if (walk->is_hidden || loaded->end == 0)
        return;
    HOLD_LOCK(RANK_PROFILE);
    walk->record = module_record(loaded);
    walk->is_out_of_room |= walk->record == 0;
}

static bool add_frame(const struct native_frame *frame, void *argument)
{
    struct walk *walk = argument;

    if (!place_supplied(walk, frame->stack_pointer))
        return false;
    if (frame->module->start != walk->start)
        enter_module(walk, frame->module);

    uint64_t in_file = profile_frame_address(frame->address - frame->module->map.l_addr);

    if (!walk->is_hidden)
        walk->frames[walk->count++] = walk->record == 0 ? 0 : profile_frame(walk->record, in_file);
    return walk->count < PROFILE_FRAMES_MAX;
}

uint32_t stack_find_site(uint32_t slot, const void *caller)
{
    for (;;) {
        uint64_t epoch = sample_file->epoch;
        struct walk walk = {0};

        if (runtime != NULL)
            runtime->list_frames(supply, &walk);
        if (walk.supplied_count != 0)
            memcpy(walk.hidden, runtime->hidden, sizeof(walk.hidden));
        global_unlock(RANK_PROFILE);
        unwind_each_frame(caller, add_frame, &walk);
        place_supplied(&walk, UINTPTR_MAX);
        global_lock(RANK_PROFILE);
        if (sample_file->epoch != epoch)
            continue; /* A sweep may have taken the records of the frames. */

        uint32_t site = walk.is_out_of_room ? 0 : site_record(slot, walk.frames, walk.count);

        if (site != 0 || !sites_sweep())
            return site;
    }
}

int stack_set_runtime(const cgm_runtime *next)
{
    HOLD_LOCK(RANK_PROFILE);

    if (next != NULL && runtime != NULL && next != runtime)
        return EBUSY;
    runtime = next;
    return 0;
}
