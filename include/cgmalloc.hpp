/*
 * cgmalloc.hpp: scope guards and a memory resource for C++.
 *
 * The guards need C++11, the resource C++17. Where exceptions are disabled,
 * whatever would throw aborts instead.
 *
 * SPDX-License-Identifier: MIT
 */
#ifndef CGMALLOC_HPP
#define CGMALLOC_HPP

#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <new>
#include <system_error>

#include "cgmalloc.h"

#if __cplusplus >= 201703L && __has_include(<memory_resource>)
#include <memory_resource>
#define CGM_HAS_MEMORY_RESOURCE 1
#endif

namespace cgm
{
namespace detail
{

#ifdef __cpp_exceptions
template <class Error> [[noreturn]] void fail(const Error &error)
{
    throw Error(error);
}
#else
template <class Error> [[noreturn]] void fail(const Error &)
{
    std::abort();
}
#endif

/* A full group has no room for the exception either, so the home group pays for that. */
[[noreturn]] inline void fail_for_memory()
{
    const struct at_home {
        cgm_scope entered = cgm_enter(cgm_home());

        ~at_home()
        {
            cgm_leave(entered);
        }
    } scope;

    fail(std::bad_alloc());
}

#ifdef __cpp_rtti
template <class Derived, class Base> const Derived *downcast(const Base *base) noexcept
{
    return dynamic_cast<const Derived *>(base);
}
#else
template <class Derived, class Base> const Derived *downcast(const Base *) noexcept
{
    return nullptr;
}
#endif

/* Cannot be moved: a scope ends on the thread that began it, and innermost first. */
class scope_guard
{
public:
    scope_guard(const scope_guard &) = delete;
    scope_guard &operator=(const scope_guard &) = delete;

protected:
    scope_guard(cgm_scope entered, const char *call) : entered_(entered)
    {
        if (entered != 0)
            return;
        const int error = errno;
        if (error == ENOMEM)
            fail(std::bad_alloc());
        fail(std::system_error(error, std::generic_category(), call));
    }

    ~scope_guard()
    {
        cgm_leave(entered_);
    }

private:
    cgm_scope entered_;
};

} // namespace detail

/*
 * While it lives, this thread's malloc and new are charged to `group`:
 *
 *     cgm::scope scope(tenant);
 *
 * Throws std::system_error (ENOENT) for a stale handle. Do not keep one across
 * a coroutine's suspension; a scheduler should call cgm_switch instead.
 */
class scope : detail::scope_guard
{
public:
    explicit scope(cgm_group group) : scope_guard(cgm_enter(group), "cgm_enter")
    {
    }
};

/* While it lives, this thread is charged as before, but may pass a max by its group's overdraft. */
class nofail_scope : detail::scope_guard
{
public:
    nofail_scope() : scope_guard(cgm_enter_nofail(), "cgm_enter_nofail")
    {
    }
};

#ifdef CGM_HAS_MEMORY_RESOURCE

/*
 * Charges a container to `group`, whichever thread or scope grows it, and works
 * even if the process's malloc is not ours:
 *
 *     cgm::memory_resource resource(tenant);
 *     std::pmr::vector<int> numbers(&resource);
 *
 * Allocation throws std::bad_alloc if it is refused or the group was removed.
 * Deallocation always works. Any thread may use it.
 */
class memory_resource : public std::pmr::memory_resource
{
public:
    explicit memory_resource(cgm_group group) noexcept : group_(group)
    {
    }

    cgm_group group() const noexcept
    {
        return group_;
    }

private:
    void *do_allocate(std::size_t bytes, std::size_t alignment) override
    {
        void *object = cgm_aligned_alloc(group_, alignment, bytes);

        if (object == nullptr)
            detail::fail_for_memory();
        return object;
    }

    void do_deallocate(void *object, std::size_t /*bytes*/, std::size_t /*alignment*/) override
    {
        cgm_free(object);
    }

    /*
     * Any of us could free another's memory, but containers hand buffers over
     * between equal resources, which would leave the wrong group paying.
     */
    bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override
    {
        const auto *ours = detail::downcast<memory_resource>(&other);

        return this == &other || (ours != nullptr && ours->group_ == group_);
    }

    cgm_group group_;
};

#endif

} // namespace cgm

#endif
