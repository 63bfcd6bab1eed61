#include "alloc/profile/unwind.h"

#include "base/hooks.h"
#include "base/os.h"

#include <unwind.h>

/* Registers, as DWARF numbers them. */
#if defined(__x86_64__)
#define COLUMN_SP 7
#define COLUMN_RETURN 16
#define SIGRETURN_START "\x48\xC7\xC0\x0F" /* mov $15, %rax */
#else
#define COLUMN_RETURN 30
#define COLUMN_SP 31
#define SIGRETURN_START "\x68\x11\x80\xD2" /* mov x8, 139 */
#endif

#define DW_CFA_UNDEFINED 0x07
#define DW_CFA_DEF_CFA 0x0C

/* What libgcc adds to a table's addresses. */
struct bases {
    void *text, *data, *function;
};

/* libgcc's, though its header does not declare it. */
const void *__real__Unwind_Find_FDE(void *address, struct bases *bases); /* NOLINT */

/* A module cannot be unloaded while it is on our stack, so a walk checks it only on entering it. */
static THREAD_LOCAL struct host_module last_module;

static const struct host_module *module_at(uintptr_t address)
{
    if (!host_module_holds(&last_module, address) && !code_find_module(address, &last_module))
        last_module = (struct host_module){0};
    return &last_module;
}

/* A libgcc that was built on a recent glibc calls this function wherever it runs. */
int __wrap__dl_find_object(void *address, struct dl_object *found); /* NOLINT */

int __wrap__dl_find_object(void *address, struct dl_object *found) /* NOLINT */
{
    const struct host_module *module = module_at((uintptr_t)address);

    found->start = (void *)module->start;
    found->end = (void *)module->end;
    found->unwind_index = module->unwind_index;
    return module->unwind_index != NULL ? 0 : -1;
}

/* A function ends in a call if that never returns. It is by name, by register or by a field. */
static bool ends_in_call(const uint8_t *end)
{
    if (!os_can_read(end - 6) || !os_can_read(end - 1))
        return false;
#if defined(__x86_64__)
    return end[-5] == 0xE8 || (end[-6] == 0xFF && end[-5] == 0x15) ||
           (end[-2] == 0xFF && (end[-1] & 0xF8) == 0xD0) ||
           (end[-3] == 0xFF && (end[-2] & 0xF8) == 0x50);
#else
    return (end[-1] & 0xFC) == 0x94 || (end[-1] == 0xD6 && end[-2] == 0x3F);
#endif
}

static const void *find_table(void *address, struct bases *bases)
{
    uint8_t *next = (uint8_t *)address + 1;

    /* Before gcc 12, libgcc would believe the loader about a library that is being unloaded. */
    if (module_at((uintptr_t)address)->end == 0)
        return NULL;

    /* Its fourth word is the function's length, except in the rare tables with 64-bit addresses. */
    const uint32_t *table = __real__Unwind_Find_FDE(address, bases);
    bool is_at_end = table != NULL && next == (uint8_t *)bases->function + table[3];

    /* A coroutine may return into a function's start. The one before is not its caller. */
    return is_at_end && !ends_in_call(next) ? NULL : table;
}

/* The table of a function that has no caller: a CIE and an FDE, as in .eh_frame. */
static const struct outermost {
    uint32_t common_bytes, zero;
    uint8_t header[5], instructions[11];
    uint32_t own_bytes, back_to_common;
    uint64_t unused_range[2];
} outermost = {
    .common_bytes = offsetof(struct outermost, own_bytes) - sizeof(uint32_t),
    .header = {1, 0, 1, 1, COLUMN_RETURN}, /* Version 1, with no extras and no scaling. */
    .instructions = {DW_CFA_DEF_CFA, COLUMN_SP, 0, DW_CFA_UNDEFINED, COLUMN_RETURN},
    .own_bytes = sizeof(struct outermost) - offsetof(struct outermost, back_to_common),
    .back_to_common = offsetof(struct outermost, back_to_common),
};

/*
 * The linker sends libgcc's own searches here. Without a table, libgcc reads the code, to see if it
 * returns from a signal. But there may be none to read: a coroutine's first return address is often
 * a dummy, and a JIT's code may be execute-only. So any other frame is called the outermost.
 */
const void *__wrap__Unwind_Find_FDE(void *address, struct bases *bases); /* NOLINT */

const void *__wrap__Unwind_Find_FDE(void *address, struct bases *bases) /* NOLINT */
{
    const void *table = find_table(address, bases);

    if (table != NULL || os_has_word((char *)address + 1, SIGRETURN_START))
        return table;
    *bases = (struct bases){0};
    return &outermost.own_bytes;
}

struct visitor {
    uintptr_t caller; /* 0 once the walk has come to it. */
    frame_fn *visit;
    void *argument;
};

static _Unwind_Reason_Code visit_frame(struct _Unwind_Context *context, void *argument)
{
    struct visitor *visitor = argument;
    int is_interrupted = 0;
    uintptr_t next = _Unwind_GetIPInfo(context, &is_interrupted), address = next - !is_interrupted;

    if (next == 0)
        return _URC_END_OF_STACK;
    if (visitor->caller != 0 && next != visitor->caller)
        return _URC_NO_REASON;
    visitor->caller = 0;

    const struct native_frame frame = {address, _Unwind_GetRegionStart(context),
                                       _Unwind_GetCFA(context), module_at(address)};

    return visitor->visit(&frame, visitor->argument) ? _URC_NO_REASON : _URC_END_OF_STACK;
}

NOINLINE void unwind_each_frame(const void *caller, frame_fn *visit, void *argument)
{
    struct visitor visitor = {(uintptr_t)caller, visit, argument};
    bool is_locked = walk_begin();

    /* The unwinder aborts if it cannot find our own tables, as in some static programs. */
    if (find_table((char *)__builtin_return_address(0) - 1, &(struct bases){0}) != NULL)
        _Unwind_Backtrace(visit_frame, &visitor);
    if (visitor.caller != 0)
        visit(&(struct native_frame){visitor.caller - 1, .module = module_at(visitor.caller - 1)},
              argument);
    last_module = (struct host_module){0};
    walk_end(is_locked);
}
