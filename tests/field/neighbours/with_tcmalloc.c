/* with_tcmalloc.c: mixes gperftools' functions with malloc's. */
#include "tests/field/neighbours/neighbour.h"

#include <malloc.h>

void *tc_malloc(size_t size);
void *tc_realloc(void *block, size_t size);
void *tc_memalign(size_t alignment, size_t size);
void *tc_newarray(size_t size);
void tc_free(void *block);
void tc_delete_sized(void *block, size_t size);
size_t tc_malloc_size(void *block);
size_t MallocExtension_GetAllocatedSize(void *block);
void MallocExtension_ReleaseFreeMemory(void);

int main(void)
{
    void *block = tc_realloc(malloc(10), 700);

    CHECK(tc_malloc_size(block) == malloc_usable_size(block));
    CHECK(MallocExtension_GetAllocatedSize(block) == malloc_usable_size(block));
    free(block);
    free(tc_memalign(64, 100));
    free(tc_newarray(100));
    tc_free(malloc(100));
    tc_delete_sized(malloc(100), 100);
    MallocExtension_ReleaseFreeMemory();
    print_whether_limited(tc_malloc(PAST_BUDGET_BYTES));
    return 0;
}
