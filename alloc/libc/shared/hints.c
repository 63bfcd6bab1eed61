#include "alloc/libc/shared/hints.h"

#include "alloc/libc/environment.h"
#include "alloc/libc/module.h"
#include "alloc/libc/shared/cgroup_files.h"
#include "alloc/libc/shared/node_heap.h"
#include "base/syscall.h"

#include <unistd.h>

/* Written while the library is loaded, before any thread can call it. */
static uint64_t budget_bytes = CGM_UNLIMITED;

bool hints_start(void)
{
    budget_bytes = environment_size("CGMALLOC_HINT", CGM_UNLIMITED);
    if (budget_bytes == CGM_UNLIMITED)
        return false;
    FOR_EACH_MODULE (each, libc_first_map()) {
        if (module_defines(each, "uv_get_constrained_memory")) {
            cgroup_files_show(each, budget_bytes);
            node_heap_fit(each, budget_bytes);
        }
    }
    return true;
}

EXPORTED long sysconf(int name)
{
    static function *_Atomic next;
    long value = ((__typeof__(sysconf) *)modules_recall_wrapped("sysconf", &next))(name);

    if ((name != _SC_PHYS_PAGES && name != _SC_AVPHYS_PAGES) || value <= 0)
        return value;
    return (long)min_u64((uint64_t)value, max_u64(budget_bytes / os_page_bytes(), 1));
}
