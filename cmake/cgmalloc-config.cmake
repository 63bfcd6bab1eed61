# Defines cgmalloc::cgmalloc and cgmalloc::cgmalloc_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/cgmalloc-targets.cmake)
