#include "accounting/stock/task.h"

#include <errno.h>

THREAD_LOCAL struct task this_task;

void task_refuse(cgm_refusal refusal, cgm_group refuser)
{
    this_task.refusal = refusal;
    this_task.refuser = refuser;
    errno = ENOMEM;
}
