/* cgmalloc.hpp, and operator new under a budget. */
#include <cgmalloc.hpp>

#include <exception>
#include <memory>
#include <thread>
#include <type_traits>
#include <vector>

#include "tests/support/test.h"

static_assert(!std::is_move_constructible<cgm::scope>::value, "a scope stays on its stack");
static_assert(!std::is_move_constructible<cgm::nofail_scope>::value, "a scope stays on its stack");

namespace
{

constexpr std::size_t max_bytes = 1 << 20;

cgm_group new_tenant(std::uint64_t max = max_bytes)
{
    return test_group(cgm_home(), max);
}

template <class Error, class Action> bool throws(Action action)
{
    try {
        action();
    } catch (const Error &) {
        return true;
    }
    return false;
}

void guards_nest_and_are_left_by_an_exception(void ** /*state*/)
{
    const cgm_group outer = new_tenant();
    const cgm_group inner = new_tenant();
    cgm_group seen_inside = 0;
    cgm_group seen_after = 0;

    {
        const cgm::scope outer_scope(outer);
        throws<std::exception>([&] {
            const cgm::scope inner_scope(inner);
            seen_inside = cgm_self();
            throw std::exception();
        });
        seen_after = cgm_self();
    }

    assert_int_equal(seen_inside, inner);
    assert_int_equal(seen_after, outer);
    assert_int_equal(cgm_self(), cgm_home());
}

void a_guard_for_a_removed_group_throws(void ** /*state*/)
{
    const cgm_group group = new_tenant();
    std::error_code code;
    assert_ok(cgm_remove(group));

    try {
        const cgm::scope scope(group);
    } catch (const std::system_error &error) {
        code = error.code();
    }

    assert_true(code == std::errc::no_such_file_or_directory);
    assert_int_equal(cgm_self(), cgm_home());
}

void a_nofail_guard_lifts_the_limit_while_it_lives(void ** /*state*/)
{
    const cgm_group group = new_tenant(0);

    {
        const cgm::nofail_scope nofail;
        assert_ok(cgm_charge(group, 100));
    }

    assert_fails(cgm_charge(group, 1), -1, ENOMEM);
}

void new_throws_at_the_limit_and_the_program_carries_on(void ** /*state*/)
{
    if (cgm_is_malloc() == 0)
        skip();
    struct alignas(256) block {
        char bytes[1024];
    };
    const cgm_group group = new_tenant();
    std::vector<std::unique_ptr<block>> blocks;
    blocks.reserve(2 * max_bytes / sizeof(block));

    const bool thrown = throws<std::bad_alloc>([&] {
        const cgm::scope scope(group);
        while (blocks.size() < blocks.capacity())
            blocks.push_back(std::make_unique<block>());
    });

    assert_true(thrown);
    assert_int_equal(blocks.size(), max_bytes / sizeof(block));
    blocks.clear();
    assert_int_equal(test_live(group), 0);
}

void a_std_thread_starts_in_the_guards_group(void ** /*state*/)
{
    if (cgm_is_malloc() == 0)
        skip();
    const cgm_group group = new_tenant();
    cgm_group seen = 0;

    {
        const cgm::scope scope(group);
        std::thread([&] { seen = cgm_self(); }).join();
    }

    assert_int_equal(seen, group);
}

void a_resource_charges_its_group_whatever_the_scope(void ** /*state*/)
{
    cgm::memory_resource resource(new_tenant());

    {
        std::pmr::vector<char> text(&resource);
        {
            const cgm::scope scope(new_tenant(0));
            text.resize(4096);
        }
        assert_int_equal(cgm_owner(text.data()), resource.group());
        assert_true(throws<std::bad_alloc>([&] { text.resize(max_bytes + 1); }));
        assert_int_equal(test_live(resource.group()), 4096);
    }

    assert_int_equal(test_live(resource.group()), 0);
}

void a_resource_honours_every_alignment(void ** /*state*/)
{
    cgm::memory_resource resource(new_tenant());

    for (std::size_t alignment = 1; alignment <= 65536; alignment *= 2) {
        void *empty = resource.allocate(0, alignment);
        void *object = resource.allocate(24, alignment);

        assert_int_equal(reinterpret_cast<std::uintptr_t>(empty) % alignment, 0);
        assert_int_equal(reinterpret_cast<std::uintptr_t>(object) % alignment, 0);
        resource.deallocate(empty, 0, alignment);
        resource.deallocate(object, 24, alignment);
    }
    assert_int_equal(test_live(resource.group()), 0);
}

void moving_a_container_to_another_tenant_moves_the_charge(void ** /*state*/)
{
    cgm::memory_resource first(new_tenant());
    cgm::memory_resource second(new_tenant());
    std::pmr::vector<char> kept(&second);

    kept = std::pmr::vector<char>(4096, 'x', &first);

    assert_int_equal(test_live(first.group()), 0);
    assert_int_equal(test_live(second.group()), 4096);
    assert_true(first == cgm::memory_resource(first.group()));
    assert_false(first == *std::pmr::new_delete_resource());
}

void a_resource_whose_group_is_gone_frees_but_does_not_allocate(void ** /*state*/)
{
    const cgm_group parent = new_tenant();
    cgm::memory_resource resource(test_group(parent, max_bytes));
    void *object = resource.allocate(64);
    assert_ok(cgm_remove(resource.group()));

    assert_true(throws<std::bad_alloc>([&] { resource.deallocate(resource.allocate(64), 64); }));

    resource.deallocate(object, 64);
    assert_int_equal(test_live(parent), 0);
}

/* The runtime's emergency pool holds fewer than 500 of them. */
template <class Allocate> void park_exceptions_of_a_full_tenant(Allocate allocate)
{
    const cgm_group tenant = new_tenant(0);
    std::vector<std::exception_ptr> parked(2000);

    for (auto &exception : parked) {
        const cgm::scope scope(tenant);

        try {
            allocate(tenant);
        } catch (const std::bad_alloc &) {
            exception = std::current_exception();
        }
        test_require(exception != nullptr && cgm_self() == tenant);
    }
    assert_int_equal(test_get(tenant, CGM_PEAK), 0);
    assert_int_equal(test_get(tenant, CGM_EVENTS_OOM), parked.size());
}

void a_full_tenants_exceptions_can_be_kept(void ** /*state*/)
{
    if (cgm_is_malloc() == 0)
        skip();
    park_exceptions_of_a_full_tenant([](cgm_group) { operator delete(operator new(16)); });
    park_exceptions_of_a_full_tenant([](cgm_group tenant) {
        cgm::memory_resource resource(tenant);

        resource.deallocate(resource.allocate(16), 16);
    });
}

} // namespace

int main()
{
    const CMUnitTest tests[] = {
        cmocka_unit_test(guards_nest_and_are_left_by_an_exception),
        cmocka_unit_test(a_guard_for_a_removed_group_throws),
        cmocka_unit_test(a_nofail_guard_lifts_the_limit_while_it_lives),
        cmocka_unit_test(new_throws_at_the_limit_and_the_program_carries_on),
        cmocka_unit_test(a_full_tenants_exceptions_can_be_kept),
        cmocka_unit_test(a_std_thread_starts_in_the_guards_group),
        cmocka_unit_test(a_resource_charges_its_group_whatever_the_scope),
        cmocka_unit_test(a_resource_honours_every_alignment),
        cmocka_unit_test(moving_a_container_to_another_tenant_moves_the_charge),
        cmocka_unit_test(a_resource_whose_group_is_gone_frees_but_does_not_allocate),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
