# Defines cgmalloc::cgmalloc and cgmalloc::cgmalloc_static. Linking the second needs liburcu-dev.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/cgmalloc-targets.cmake)
