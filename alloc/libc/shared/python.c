#include "alloc/libc/shared/python.h"

#include "alloc/libc/module.h"

#include <string.h>

/* As CPython has them since 3.5. */
enum domain {
    DOMAIN_RAW,
    DOMAIN_MEM,
    DOMAIN_OBJECT,
    DOMAIN_COUNT
};

struct allocator {
    void *context;
    function *functions[4];
};

typedef void accessor(enum domain domain, struct allocator *allocator);

/* Python's manual allows these three calls before it is initialised. Private ones can crash. */
void python_use_malloc(void)
{
    const struct link_map *first = libc_first_map();
    accessor *set = (accessor *)modules_find_from(first, "PyMem_SetAllocator");

    if (set == NULL)
        return;

    accessor *get = (accessor *)modules_find_from(first, "PyMem_GetAllocator");
    int (*is_running)(void) = (int (*)(void))modules_find_from(first, "Py_IsInitialized");
    struct allocator now[DOMAIN_COUNT] = {0};

    if (get == NULL || is_running == NULL || is_running())
        return;
    for (enum domain each = 0; each < DOMAIN_COUNT; each++)
        get(each, &now[each]);

    /* A build that keeps objects apart has a reason: a free-threaded one's collector walks them. */
    if (memcmp(&now[DOMAIN_MEM], &now[DOMAIN_OBJECT], sizeof(*now)) != 0)
        return;
    set(DOMAIN_MEM, &now[DOMAIN_RAW]);
    set(DOMAIN_OBJECT, &now[DOMAIN_RAW]);
}
