/*
 * scope.c: which group a thread is in.
 *
 * A scope is the owner to return to. It is counted in the thread's own stock for that owner,
 * so entering and leaving write nothing shared.
 */
#include "accounting/charge.h"
#include "accounting/stock/heir.h"
#include "alloc/object/thread.h"
#include "api/api.h"

#define NOFAIL_SCOPE ((cgm_scope)1 << 63)
#define STRICT_SCOPE ((cgm_scope)1 << 62)

FAST_PATH cgm_scope open_scope(void)
{
    this_stock->scope_count++;
    return this_stock->owner;
}

NOINLINE static void return_heap_and_move(struct byte_stock *stock)
{
    thread_leave_tenant(this_thread, stock->owner);
    this_stock = stock;
}

/* A thread that is done with a tenant returns its heap, so that others can use or trim it. */
FAST_PATH void move_to(struct byte_stock *stock)
{
    if (unlikely(this_stock->heap->is_for_a_scope))
        return_heap_and_move(stock);
    else
        this_stock = stock;
}

/* `scope`, unless NULL, gets the scope that returns to the present group. */
NOINLINE static int switch_slow(cgm_group group, cgm_scope *scope)
{
    AUTO_PUT struct obj_cgroup *objcg = NULL;
    int error = api_open(group, &objcg);

    if (error != 0)
        return api_status(error);

    struct thread *thread = thread_keep();

    if (thread == NULL)
        return -1;
    if (scope != NULL)
        *scope = open_scope();
    else
        thread_leave_tenant(thread, objcg->id);
    thread_stock_switch(&thread->stocks, objcg);
    return 0;
}

NOINLINE static cgm_scope enter_slow(cgm_group group)
{
    cgm_scope scope = 0;

    switch_slow(group, &scope);
    return scope;
}

cgm_scope cgm_enter(cgm_group group)
{
    struct byte_stock *stock = thread_stock_find(&this_thread->stocks, group);

    if (unlikely(stock == NULL))
        return enter_slow(group);

    cgm_scope scope = open_scope();

    this_stock = stock;
    return scope;
}

int cgm_switch(cgm_group group)
{
    struct byte_stock *stock = thread_stock_find(&this_thread->stocks, group);

    if (unlikely(stock == NULL))
        return switch_slow(group, NULL);
    move_to(stock);
    return 0;
}

cgm_scope cgm_enter_nofail(void)
{
    this_task.nofail_depth++;
    return NOFAIL_SCOPE;
}

cgm_scope cgm_enter_strict(void)
{
    this_task.strict_depth++;
    overdraft_close_stocks();
    return STRICT_SCOPE;
}

NOINLINE static void leave_slow(cgm_scope scope)
{
    if (scope == STRICT_SCOPE && this_task.strict_depth > 0) {
        this_task.strict_depth--;
        return;
    }
    if (scope == NOFAIL_SCOPE && this_task.nofail_depth > 0) {
        nofail_set_depth(this_task.nofail_depth - 1);
        return;
    }

    int saved_errno = errno;

    api_begin();

    struct obj_cgroup *objcg = scope < OWNERS_MAX ? obj_cgroup_find_id((owner_id)scope) : NULL;

    if (objcg == NULL)
        report_and_abort("cgm_leave(%" PRIu64 "): not an open scope", scope);

    struct thread *thread = thread_keep();
    struct obj_cgroup *billed = heir_hold(objcg->id);

    atomic_fetch_sub_explicit(&objcg->scope_count, 1, memory_order_release);
    if (thread != NULL) {
        thread_leave_tenant(thread, billed->id);
        thread_stock_switch(&thread->stocks, billed);
    }
    obj_cgroup_put(objcg);
    obj_cgroup_put(billed);
    errno = saved_errno;
}

/* The outer group may have been removed. Its stock is then closed, so the next malloc moves on. */
void cgm_leave(cgm_scope scope)
{
    struct byte_stock *stock = thread_stock_place(&this_thread->stocks, (owner_id)scope);

    if (unlikely(scope == 0))
        return;
    if (unlikely(stock->owner != scope)) {
        leave_slow(scope);
        return;
    }
    stock->scope_count--;
    move_to(stock);
}

cgm_group cgm_self(void)
{
    ensure_started();
    if (this_thread == &no_thread)
        return thread_default_group();

    const struct obj_cgroup *objcg = thread_stock_objcg(&this_thread->stocks);

    /* A scheduler that saves this handle must not resume a killed task in the parent. */
    if (thread_stock_is_killed(&this_thread->stocks))
        return objcg->group;
    return group_survivor(obj_cgroup_slot(objcg));
}
