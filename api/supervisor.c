/* supervisor.c: what a program such as `cgmalloc run` needs to watch over other processes. */
#include "accounting/shared/notes.h"
#include "accounting/shared/total.h"
#include "api/api.h"

#include <string.h>

int cgm_next_member(cgm_group group, unsigned *cursor, cgm_member *member, size_t size)
{
    cgm_member found;

    if (cursor == NULL || member == NULL)
        return api_status(EINVAL);
    api_begin();
    if (!group_exists(group))
        return api_status(ENOENT);
    while (ledger_is_shared() && *cursor < ledger_member_count() - 1) {
        if (notes_read(++*cursor, handle_slot(group), &found)) {
            memset(member, 0, size);
            memcpy(member, &found, min_u64(size, sizeof(found)));
            return 0;
        }
    }
    return api_status(ESRCH);
}

/* Brings this process's explicit charge on the group to `bytes`. */
static int charge_exactly(cgm_group group, uint64_t bytes)
{
    AUTO_PUT struct obj_cgroup *objcg = NULL;
    uint32_t row;
    int error = api_open(group, &objcg);

    if (error == 0)
        error = api_blame_os(obj_cgroup_extra_row(objcg, ROW_EXPLICIT, &row));
    if (error == 0 && bytes < row_bytes(row))
        page_counter_uncharge(row, row_bytes(row) - bytes);
    else if (error == 0)
        page_counter_try_charge(&(struct counter_charge){
            .row = row, .bytes = bytes - row_bytes(row), .enforcement = ENFORCE_NONE});
    return error;
}

int cgm_supervise(cgm_group group, uint64_t managed, uint64_t unmanaged, unsigned flags)
{
    api_begin();
    if ((flags & ~(CGM_SUPERVISE_PACE | CGM_SUPERVISE_CHARGE)) != 0)
        return api_status(EINVAL);
    if (cgm_set(group, CGM_UNMANAGED, unmanaged) != 0)
        return -1;
    if (ledger_is_shared())
        notes_supervise(flags & CGM_SUPERVISE_PACE ? ROLE_PACER : ROLE_SUPERVISOR, managed);
    return api_status(flags & CGM_SUPERVISE_CHARGE ? charge_exactly(group, unmanaged) : 0);
}

int cgm_report(const cgm_sample *sample, size_t size)
{
    cgm_sample whole = {0};

    if (sample == NULL)
        return api_status(EINVAL);
    api_begin();
    memcpy(&whole, sample, min_u64(size, sizeof(whole)));
    if (ledger_is_shared())
        notes_report(&whole);
    return 0;
}

int cgm_set_total(cgm_group group, const cgm_total *total, size_t size)
{
    AUTO_PUT struct obj_cgroup *objcg = NULL;
    cgm_total whole = {0};
    int error = total == NULL ? EINVAL : api_open(group, &objcg);

    if (error != 0)
        return api_status(error);
    memcpy(&whole, total, min_u64(size, sizeof(whole)));
    total_publish(obj_cgroup_slot(objcg), &whole);
    return 0;
}

int cgm_answer(uint64_t member, cgm_request answer)
{
    uint32_t index = (uint32_t)member;
    cgm_member found;

    api_begin();
    if (answer < CGM_REQUEST_WAITING || answer > CGM_REQUEST_SAMPLED)
        return api_status(EINVAL);
    if (!ledger_is_shared() || !notes_read(index, ROOT_GROUP, &found) || found.id != member)
        return api_status(ESRCH);
    if (answer == CGM_REQUEST_SAMPLED)
        return api_status(
            notes_edit_request(index, REQUEST_WANTS_SAMPLE, REQUEST_WANTS_SAMPLE, 0, 0) ? 0
                                                                                        : ESRCH);
    if ((found.request != CGM_REQUEST_ASKED && found.request != CGM_REQUEST_WAITING) ||
        !notes_change_request(index, found.request, answer, 0))
        return api_status(ESRCH);
    return 0;
}
