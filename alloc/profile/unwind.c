#include "alloc/profile/unwind.h"

#include <unwind.h>

/* Registers, as DWARF numbers them. */
#if defined(__x86_64__)
#define COLUMN_FP 6
#define COLUMN_SP 7
#define COLUMN_RETURN 16
#define COLUMN_COUNT 18
#define SIGRETURN_START "\x48\xC7\xC0\x0F" /* mov $15, %rax */
#else
#define COLUMN_FP 29
#define COLUMN_RETURN 30
#define COLUMN_SP 31
#define COLUMN_COUNT 98
#define SIGRETURN_START "\x68\x11\x80\xD2" /* mov x8, 139 */
#endif

enum whereabouts {
    IN_PLACE,
    ON_STACK,
    UNDEFINED_FROM = 6 /* It is 7 since gcc 13. */
};

/* One row of a function's table. libgcc keeps this layout for programs from before gcc 3. */
struct table_row {
    void *unused[2];
    long base_offset;
    long unused_size;
    long offsets[COLUMN_COUNT];
    unsigned short base_column;
    unsigned short return_column;
    unsigned char whereabouts[COLUMN_COUNT];
};

/*
 * libgcc's, though its header declares neither. `bases` gets three pointers. The second is missing
 * where the core is linked with libgcc_s.
 */
const void *_Unwind_Find_FDE(void *address, void *bases);                            /* NOLINT */
__attribute__((weak)) void *__frame_state_for(void *address, struct table_row *row); /* NOLINT */

static bool has_table(uintptr_t address)
{
    void *bases[3];

    return _Unwind_Find_FDE((void *)address, bases) != NULL;
}

/* Without a table, libgcc goes on only if it finds this code. It too reads the code to see. */
static bool may_return_from_signal(const char *code)
{
    for (const char *expected = SIGRETURN_START; *expected != '\0'; expected++) {
        if (*code++ != *expected)
            return false;
    }
    return true;
}

/* 0 unless the register is saved within reach of a rule. */
static int16_t slot_of(const struct table_row *row, unsigned column)
{
    long offset = row->offsets[column];

    if (row->whereabouts[column] != ON_STACK || offset % 8 != 0 ||
        offset / 8 != (int16_t)(offset / 8))
        return 0;
    return (int16_t)(offset / 8);
}

struct rule unwind_rule_at(uintptr_t address)
{
    /* The second is room for a libgcc that knows more registers. Its rows then all count as odd. */
    struct table_row rows[2] = {0};
    const struct table_row *row = rows;

    if (!has_table(address))
        return (struct rule){
            .kind = may_return_from_signal((const char *)address + 1) ? RULE_ODD : RULE_OUTERMOST};
    if (__frame_state_for == NULL || __frame_state_for((void *)address, rows) == NULL ||
        row->return_column != COLUMN_RETURN)
        return (struct rule){.kind = RULE_ODD};
    if (row->whereabouts[COLUMN_RETURN] >= UNDEFINED_FROM)
        return (struct rule){.kind = RULE_OUTERMOST};

    struct rule rule = {.kind = row->base_column == COLUMN_FP ? RULE_FROM_FP : RULE_FROM_SP,
                        .offset = (uint32_t)row->base_offset & 0x3FFFFFFF,
                        .return_slot = slot_of(row, COLUMN_RETURN),
                        .fp_slot = slot_of(row, COLUMN_FP)};
    bool says_it_all = (row->base_column == COLUMN_FP || row->base_column == COLUMN_SP) &&
                       rule.offset == row->base_offset && rule.return_slot != 0 &&
                       (rule.fp_slot != 0 || row->whereabouts[COLUMN_FP] == IN_PLACE) &&
                       row->whereabouts[COLUMN_SP] == IN_PLACE;

    return says_it_all ? rule : (struct rule){.kind = RULE_ODD};
}

struct walk {
    uint64_t *addresses;
    uint32_t count;
    uint32_t count_max;
    uintptr_t caller;
};

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument)
{
    struct walk *walk = argument;
    int is_interrupted = 0;
    uintptr_t address = _Unwind_GetIPInfo(context, &is_interrupted);

    if (address == 0 || (walk->count == 0 && address != walk->caller))
        return _URC_NO_REASON;
    walk->addresses[walk->count++] = address - !is_interrupted;
    return walk->count < walk->count_max ? _URC_NO_REASON : _URC_END_OF_STACK;
}

NOINLINE uint32_t unwind_whole_stack(uint64_t *addresses, uint32_t count_max, const void *caller)
{
    struct walk walk = {addresses, 0, count_max, (uintptr_t)caller};

    /* The unwinder aborts if it cannot find our own tables, as in some static programs. */
    if (has_table((uintptr_t)__builtin_return_address(0)))
        _Unwind_Backtrace(add_frame, &walk);
    if (walk.count == 0)
        addresses[walk.count++] = (uintptr_t)caller - 1;
    return walk.count;
}
