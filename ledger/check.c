#include "ledger/check.h"

#include "ledger/row.h"

static const char *check_header(void)
{
    const struct ledger_header *header = ledger.header;
    uint32_t group_count = cell_read(&header->group_count);
    uint32_t row_count = cell_read(&header->row_count);
    uint32_t member_count = cell_read(&header->member_count);

    if (group_count <= ROOT_GROUP || group_count > ledger.groups_max || row_count == 0 ||
        row_count > ledger.rows_max || member_count == 0 || member_count > MEMBERS_MAX + 1)
        return "a table's size is out of range";
    if (!group_is_live(ledger_group(ROOT_GROUP)) || group_parent(ROOT_GROUP) != 0)
        return "the root group is damaged";
    return NULL;
}

const char *ledger_check(bool thorough)
{
    const struct txn txn = {.version = load_acquire(&ledger.header->version)};
    const char *fault = check_header();

    for (uint32_t slot = ROOT_GROUP; thorough && fault == NULL && slot < ledger_group_count();
         slot++) {
        if (group_is_live(ledger_group(slot)) && !group_name_is_intact(slot))
            fault = "a group's name or parent is damaged";
    }
    return txn_is_current(&txn) ? fault : NULL;
}
