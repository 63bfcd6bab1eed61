/* objects.c: allocating for a named group, owners, transfers and explicit charges. */
#include "accounting/stock/heir.h"
#include "alloc/object/object.h"
#include "api/api.h"

NOINLINE static void *alloc_in(cgm_group group, size_t size, size_t alignment, bool zeroed)
{
    api_begin();

    struct thread *thread = this_thread;
    const struct byte_stock *stock = thread_stock_find(&thread->stocks, group);
    AUTO_PUT struct obj_cgroup *objcg = NULL;

    if (stock != NULL)
        return object_noted(object_alloc_for(size, alignment, zeroed, stock->owner), size);

    int error = api_blame_os(obj_cgroup_open(group, &objcg));

    if (error != 0) {
        /* If the group has just been removed, a drain may have left our failed charge in the stock.
         */
        if (thread != &no_thread)
            thread_stock_sweep(&thread->stocks);
        errno = error;
        return NULL;
    }
    return object_noted(object_alloc_for(size, alignment, zeroed, objcg->id), size);
}

NOINLINE static void *alloc_checked(cgm_group group, size_t size, struct byte_stock *stock)
{
    void *object;

    return try_alloc_small(stock, size, 0, &object, true) ? object
                                                          : alloc_in(group, size, 0, false);
}

void *cgm_malloc(cgm_group group, size_t size)
{
    struct byte_stock *stock = thread_stock_find(&this_thread->stocks, group);
    void *object;

    if (stock != NULL && object_try_alloc(&api_ends, stock, size, &object))
        return object;
    if (stock != NULL && is_below(size, &api_ends.checked))
        return alloc_checked(group, size, stock);
    return alloc_in(group, size, 0, false);
}

void *cgm_calloc(cgm_group group, size_t count, size_t size)
{
    return alloc_in(group, array_bytes(count, size), 0, true);
}

void *cgm_aligned_alloc(cgm_group group, size_t alignment, size_t size)
{
    if (is_power_of_two(alignment))
        return alloc_in(group, size, alignment, false);
    errno = EINVAL;
    return NULL;
}

void *cgm_realloc(void *object, size_t size)
{
    ensure_started();
    return object != NULL ? object_resize(object, size)
                          : object_noted(object_alloc_for(size, 0, false, OWNER_NONE), size);
}

void cgm_free(void *object)
{
    object_free(object);
}

size_t cgm_usable_size(const void *object)
{
    struct found_object found = object_find(object);

    return found.slab == NULL || slab_starts_object(found.slab, object) ? found.usable_bytes : 0;
}

cgm_group cgm_owner(const void *object)
{
    struct found_object found = object_find(object);

    if (found.usable_bytes == 0)
        return api_handle(EINVAL, NULL);

    AUTO_PUT struct obj_cgroup *billed = heir_hold(found.owner);

    return group_survivor(obj_cgroup_slot(billed));
}

struct transfer {
    struct found_object found;
    owner_id from_payer;
    owner_id to_payer;
};

/* A span takes its pages along. An object on a slab cannot. */
static bool reserve_transfer(void *request, owner_id owner, struct shortage *shortage)
{
    const struct transfer *transfer = request;

    return transfer->found.slab != NULL
               ? slab_admit(transfer->found.slab, owner, &shortage->limit)
               : span_change_payer(transfer->found.span, transfer->from_payer, transfer->to_payer,
                                   shortage);
}

static void unreserve_transfer(void *request)
{
    const struct transfer *transfer = request;

    if (transfer->found.span != NULL)
        span_restore_payer(transfer->found.span, transfer->from_payer, transfer->to_payer);
}

static bool transfer(struct found_object found, const void *object, struct obj_cgroup *to)
{
    if (heap_checks && found.slab != NULL)
        misuse_check_live(found.slab, object);
    /* On a slab that another pays for, it counts as an object on a shared slab does. */
    if (found.slab != NULL && found.slab->payer != owner_payer(to->id))
        to = obj_cgroup_base(to);

    AUTO_PUT struct obj_cgroup *from = heir_hold(found.owner);
    size_t cost = object_cost(found.usable_bytes);
    struct charge charge = {.owner = to->id,
                            .counter = {.bytes = cost, .from_row = from->row, .from_bytes = cost}};
    struct transfer request = {found, owner_payer(found.owner), owner_payer(to->id)};

    if (!acquire(&charge, reserve_transfer, unreserve_transfer, &request))
        return false;
    if (found.slab != NULL)
        slab_set_owner(found.slab, object, to->id);
    else
        found.span->tag = to->id;
    if (profile_may_hold(object))
        profile_transfer(object, to->id);
    heir_pass_on(found.owner, from, -cost);
    return true;
}

int cgm_transfer(void *object, cgm_group to)
{
    struct found_object found = object_find(object);
    AUTO_PUT struct obj_cgroup *objcg = NULL;
    int error = found.usable_bytes == 0 ? EINVAL : api_open(to, &objcg);

    if (error != 0)
        return api_status(error);

    AUTO_PUT struct obj_cgroup *successor = own_slabs_open(objcg->id);

    if (obj_cgroup_at(found.owner)->group != to &&
        !transfer(found, object, successor != NULL ? successor : objcg))
        error = ENOMEM;
    return api_status(error);
}

int cgm_charge(cgm_group group, size_t bytes)
{
    AUTO_PUT struct obj_cgroup *objcg = NULL;
    uint32_t row;
    int error = api_open(group, &objcg);

    if (error == 0)
        error = api_blame_os(obj_cgroup_extra_row(objcg, ROW_EXPLICIT, &row));
    if (error != 0)
        return api_status(error);
    if (bytes > PTRDIFF_MAX) {
        task_refuse(CGM_REFUSED_BY_SIZE, 0);
        return -1;
    }

    struct charge charge = {.owner = objcg->id, .counter = {.row = row, .bytes = bytes}};

    return api_status(charge_begin(&charge) && charge_commit(&charge) ? 0 : ENOMEM);
}

int cgm_uncharge(cgm_group group, size_t bytes)
{
    api_begin();

    AUTO_PUT struct obj_cgroup *objcg = obj_cgroup_find(group);
    uint32_t row = objcg == NULL ? 0 : load_acquire(&obj_cgroup_base(objcg)->explicit_row);

    if (row != 0 && row_bytes(row) != 0)
        return api_status(page_counter_try_uncharge(row, bytes) ? 0 : ERANGE);
    return api_status(!group_exists(group) ? ENOENT : bytes != 0 ? ERANGE : 0);
}

cgm_refusal cgm_last_refusal(cgm_group *group)
{
    if (group != NULL)
        *group = this_task.refuser;
    return this_task.refusal;
}
