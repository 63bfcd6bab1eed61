/* home.h: this process's place in the ledger, from start-up and across fork. */
#ifndef ACCOUNTING_STOCK_HOME_H
#define ACCOUNTING_STOCK_HOME_H

#include "accounting/stock/obj_cgroup.h"
#include "base/hooks.h"

struct home_request {
    const char *ledger_path; /* With this or a group path, the ledger is shared. */
    const char *group_path;
    const char *runtime_directory;
    const char *supervised_group_path; /* The group that the supervisor gave its command. */
    bool is_supervised;   /* It is sampled by `cgmalloc run`, so it can do without the file. */
    bool wants_own_group; /* On a shared ledger, start in a new child of the group. */
};

/* Written at start-up and in the child of a fork, when there is one thread to read it. */
INTERNAL struct home {
    cgm_group group;
    uint32_t row;
    bool is_supervised;
} this_home;

/* Sets up or joins the ledger. If it cannot, only a supervised process goes on. */
void home_start(const struct home_request *request);

static inline uint32_t home_slot(void)
{
    return handle_slot(this_home.group);
}

/* Between these two, every lock of accounting and the ledger is held. */
void home_before_fork(void);
void home_after_fork(bool in_child);

/* Before writing to the ledger: a child that has not joined, as after _Fork or clone, joins. */
static inline void home_ensure_joined(void)
{
    if (ledger_is_shared())
        join_if_child();
}

#endif
