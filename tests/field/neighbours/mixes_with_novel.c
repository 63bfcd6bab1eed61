/* mixes_with_novel.c: uses our calls, and then needs malloc's blocks to be novel_allocator.c's. */
#include "include/cgmalloc.h"
#include "tests/field/neighbours/neighbour.h"

#include <stdlib.h>

int novel_owns(void *block);

int main(void)
{
    for (size_t size = 8; size < 100000; size += size / 2) {
        for (int round = 0; round < 1000; round++)
            cgm_free(cgm_alloc(size, 0, 0));
        for (int way = 0; way < 2; way++) {
            void *block = way == 0 ? malloc(size) : realloc(NULL, size);

            CHECK(novel_owns(block));
            free(block);
        }
    }
    puts("theirs");
    return 0;
}
