/* Compiled, not run: the C++ header must serve a build without exceptions or RTTI. */
#include <cgmalloc.hpp>

cgm_group self_within(cgm_group group);

cgm_group self_within(cgm_group group)
{
    const cgm::scope scope(group);
    const cgm::nofail_scope nofail;

    return cgm_self();
}
