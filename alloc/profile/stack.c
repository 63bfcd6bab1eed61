#include "alloc/profile/stack.h"

#include "alloc/profile/sample_file.h"
#include "base/host.h"
#include "base/lock.h"
#include "base/os.h"
#include "base/syscall.h"
#include "base/text.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unwind.h>

/* libgcc's, though its header does not declare it. `bases` gets three pointers. */
const void *_Unwind_Find_FDE(void *address, void *bases); /* NOLINT */

struct walk {
    struct stack *stack;
    uintptr_t caller;
};

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument)
{
    struct walk *walk = argument;
    struct stack *stack = walk->stack;
    int is_interrupted = 0;
    uintptr_t address = _Unwind_GetIPInfo(context, &is_interrupted);

    if (address == 0 || (stack->count == 0 && address != walk->caller))
        return _URC_NO_REASON;

    /* A return address may lie in the next line, or the next function. */
    stack->frames[stack->count++] = address - !is_interrupted;
    return stack->count < PROFILE_FRAMES_MAX ? _URC_NO_REASON : _URC_END_OF_STACK;
}

NOINLINE void stack_capture(struct stack *stack, const void *caller)
{
    void *bases[3];

    stack->count = 0;
    /* The unwinder aborts if it cannot find our own tables, as in some static programs. */
    if (_Unwind_Find_FDE(__builtin_return_address(0), bases) != NULL)
        _Unwind_Backtrace(add_frame, &(struct walk){stack, (uintptr_t)caller});
    if (stack->count == 0)
        stack->frames[stack->count++] = (uintptr_t)caller - 1;
}

static uint64_t mix_bytes(uint64_t key, const char *bytes, size_t count)
{
    for (size_t i = 0; i < count; i += sizeof(uint64_t)) {
        uint64_t word = 0;

        memcpy(&word, bytes + i, min_u64(count - i, sizeof(word)));
        key = key_mix(key, word);
    }
    return key;
}

/* The result lasts until the next call. */
static const char *full_path(const char *name)
{
    static char path[PATH_MAX];
    long length = 0;

    if (name[0] == '/' || os_is_sandboxed())
        return name;
    if (name[0] == '\0') {
        length = SYSCALL(readlinkat, AT_FDCWD, "/proc/self/exe", path, sizeof(path) - 1);
        path[length < 0 ? 0 : length] = '\0';
        return path;
    }
    length = SYSCALL(getcwd, path, sizeof(path));
    if (length <= 0)
        return name;

    struct text text = text_in(path + length - 1, sizeof(path) - (size_t)length + 1);

    text_add(&text, "/%s", name);
    return path;
}

/* Another library may be loaded where one was unloaded, so the address alone is not the key. */
static uint32_t module_record(const struct host_module *loaded)
{
    uint64_t key =
        mix_bytes(key_mix(PROFILE_MODULE, loaded->build_id_bytes != 0 ? 0 : loaded->bias),
                  loaded->name, strlen(loaded->name));

    key = mix_bytes(key, loaded->build_id, loaded->build_id_bytes);

    uint32_t offset = record_find(key);

    if (offset != 0)
        return offset;

    const char *path = full_path(loaded->name);
    struct profile_module *module =
        record_begin(PROFILE_MODULE, sizeof(*module) + strlen(path) + 1);
    struct stat status;

    if (module == NULL)
        return 0;
    module->bias = loaded->bias;
    module->build_id_bytes = min_u64(loaded->build_id_bytes, PROFILE_BUILD_ID_MAX);
    memcpy(module->path, path, strlen(path) + 1);
    if (loaded->build_id_bytes != 0) {
        memcpy(module->build_id, loaded->build_id, module->build_id_bytes);
    } else if (!os_is_sandboxed() && SYSCALL(newfstatat, AT_FDCWD, path, &status, 0) == 0) {
        module->file_bytes = (uint64_t)status.st_size;
        module->modified_ns =
            (uint64_t)status.st_mtim.tv_sec * 1000000000 + (uint64_t)status.st_mtim.tv_nsec;
    }
    return record_publish(key);
}

/* glibc 2.34 takes the loader's lock for this, and its holder may be in malloc. */
static bool find_module_unlocked(uintptr_t address, struct host_module *loaded)
{
    global_unlock(RANK_PROFILE);

    bool is_found = host_find_module(address, loaded);

    global_lock(RANK_PROFILE);
    return is_found;
}

bool stack_encode(struct stack *stack)
{
    struct host_module loaded = {0};
    uint32_t module = 0;
    uint32_t count = 0;

    for (uint32_t i = 0; i < stack->count; i++) {
        uintptr_t address = stack->frames[i];

        if (address < loaded.start || address >= loaded.end) {
            if (!find_module_unlocked(address, &loaded)) {
                loaded = (struct host_module){0};
                stack->frames[count++] = profile_frame(0, 0);
                continue;
            }
            if ((module = module_record(&loaded)) == 0)
                return false;
        }
        if (count != 0 || !loaded.is_our_library)
            stack->frames[count++] =
                profile_frame(module, profile_frame_address(address - loaded.bias));
    }
    stack->count = count;
    return true;
}
