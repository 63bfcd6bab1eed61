/* home.h: this process's place in the ledger, from start-up and across fork. */
#ifndef ACCOUNTING_STOCK_HOME_H
#define ACCOUNTING_STOCK_HOME_H

#include "accounting/ledger/member.h"
#include "accounting/stock/obj_cgroup.h"

struct home_request {
    const char *ledger_path; /* With this or a group path, the ledger is shared. */
    const char *group_path;
    const char *runtime_directory;
    const char *supervised_group_path; /* The group that the supervisor gave its command. */
    bool is_supervised;   /* It is sampled by `cgmalloc run`, so it can do without the file. */
    bool wants_own_group; /* On a shared ledger, start in a new child of the group. */
};

/* Sets up or joins the ledger. If it cannot, only a supervised process goes on. */
void home_start(const struct home_request *request);

/* See cgm_view_ledger. Returns 0 or an error number. */
int home_view(const char *path);

cgm_group home_group(void);
bool home_is_supervised(void);

/* The three steps of fork. Between them, every lock of accounting and the ledger is held. */
void home_before_fork(void);
void home_after_fork_in_parent(void);
void home_after_fork_in_child(void);

SLOW_PATH void home_join_late(void);

/* After `ulimit -v` has changed: a supervised process may give the file's mapping up. */
void home_leave_if_crowded(void);

/* Before writing to the ledger: a child that has not joined, as after _Fork or clone, joins. */
static inline void home_ensure_joined(void)
{
    if (unlikely(ledger_is_shared() && member_must_join()))
        home_join_late();
}

#endif
