/* Compiled, not run: the C++ header must serve a build without exceptions or RTTI. */
#include <cgmalloc.hpp>

cgm_group self_within(cgm_group group);

cgm_group self_within(cgm_group group)
{
    const cgm::scope scope(group);
    const cgm::nofail_scope nofail;

    return cgm_self();
}

cgm_group self_within_a_new_group();

cgm_group self_within_a_new_group()
{
    const cgm::group tenant("1M");

    return cgm::in_group(tenant, cgm_self)();
}
