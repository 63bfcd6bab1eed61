// refused_new.cpp: what happens when `new` fails. It says whether the budget covers `new`.
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <new>

#include "tests/field/neighbours/neighbour.h"

namespace
{

constexpr std::align_val_t wide{256};
int handler_call_count;

void give_up_at_the_third_call()
{
    if (++handler_call_count % 3 == 0)
        throw std::bad_alloc();
}

template <typename Allocate> void check_throws(Allocate allocate)
{
    bool is_caught = false;
    try {
        allocate();
    } catch (const std::bad_alloc &error) {
        is_caught = std::strcmp(error.what(), "std::bad_alloc") == 0;
    }
    CHECK(is_caught);
}

void check_each_form_fails()
{
    check_throws([] { return operator new(PAST_BUDGET_BYTES); });
    check_throws([] { return operator new[](PAST_BUDGET_BYTES); });
    check_throws([] { return operator new(PAST_BUDGET_BYTES, wide); });
    check_throws([] { return operator new[](PAST_BUDGET_BYTES, wide); });
    CHECK(operator new(PAST_BUDGET_BYTES, std::nothrow) == nullptr);
    CHECK(operator new[](PAST_BUDGET_BYTES, std::nothrow) == nullptr);
    CHECK(operator new(PAST_BUDGET_BYTES, wide, std::nothrow) == nullptr);
    CHECK(operator new[](PAST_BUDGET_BYTES, wide, std::nothrow) == nullptr);
}

} // namespace

int main()
{
    for (std::size_t size : {0, 1, 300, 100000}) {
        void *object = operator new[](size, wide);
        CHECK(object != nullptr && reinterpret_cast<std::uintptr_t>(object) % 256 == 0);
        operator delete[](object, wide);
        operator delete(operator new(size));
    }

    void *large = operator new(PAST_BUDGET_BYTES, std::nothrow);

    print_whether_limited(large);
    if (large == nullptr) {
        check_each_form_fails();
        std::set_new_handler(give_up_at_the_third_call);
        check_each_form_fails();
        std::set_new_handler(nullptr);
        CHECK(handler_call_count == 8 * 3);
    }
    operator delete(large);
    return 0;
}
