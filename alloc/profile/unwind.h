/*
 * unwind.h: walks the stack with a private copy of libgcc's unwinder.
 *
 * No JIT registers frames with that copy, so it never takes the lock under which the program's own
 * copy calls malloc. It may take the loader's lock, so hold none of ours. Its searches for a table
 * pass through us, so that it reads no memory that may be gone.
 */
#ifndef ALLOC_PROFILE_UNWIND_H
#define ALLOC_PROFILE_UNWIND_H

#include "base/compiler.h"

#include <link.h>

/* The executable or a shared library, as it is loaded. All zero for code that no file holds. */
struct host_module {
    struct link_map map; /* A copy, in no list. The executable's name is empty. */
    uintptr_t start, end;
    void *unwind_index;
    const char *build_id;
    size_t build_id_bytes;
    bool is_ours;
};

static inline bool host_module_holds(const struct host_module *module, uintptr_t address)
{
    return module->start <= address && address < module->end;
}

/* The result of _dl_find_object, which glibc has had since 2.35. */
struct dl_object {
    uint64_t flags;
    void *start, *end;
    struct link_map *map;
    void *unwind_index;
    uint64_t reserved[7];
};

struct native_frame {
    uintptr_t address;       /* Within its instruction. */
    uintptr_t start;         /* Of its function, or 0 if that is unknown. */
    uintptr_t stack_pointer; /* Its variables lie at or above this. */
    const struct host_module *module;
};

/* Gets each frame, outward, until it returns false. */
typedef bool frame_fn(const struct native_frame *frame, void *argument);

/* Starts at the frame that `caller` returns to, which is always visited. With NULL, at our own. */
void unwind_each_frame(const void *caller, frame_fn *visit, void *argument);

#endif
