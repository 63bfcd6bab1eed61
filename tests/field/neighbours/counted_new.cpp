// counted_new.cpp: each form without an alignment must lead to the two in replaced_new.cpp.
#include <new>

#include "tests/field/neighbours/neighbour.h"

extern int live_count;

void operator delete(void *object, std::size_t size) noexcept;
void operator delete[](void *object, std::size_t size) noexcept;

int main()
{
    const int before = live_count;
    void *objects[] = {operator new(8), operator new[](8), operator new(8, std::nothrow),
                                                           operator new[](8, std::nothrow)};

    CHECK(live_count == before + 4);
    operator delete(objects[0], 8);
    operator delete[](objects[1], 8);
    operator delete(objects[2], std::nothrow);
    operator delete[](objects[3]);
    CHECK(live_count == before);
    operator delete (operator new (8, std::align_val_t{64}), std::align_val_t{64});
    print_whether_limited(operator new[](PAST_BUDGET_BYTES, std::nothrow));
    return 0;
}
