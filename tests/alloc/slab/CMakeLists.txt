cgm_add_test(misuse_release SOURCES release_test.c)
cgm_add_test(misuse_checks SOURCES checks_test.c ENVIRONMENT CGMALLOC_CHECKS=1)
cgm_add_test(misuse_debug SOURCES checks_test.c CORE)

if(CGM_DEBUG)
    return()
endif()

# Any other build compiles a debug copy, whose objects the linker takes before the archive's.
get_target_property(common cgmalloc_common SOURCES)
get_target_property(entries cgmalloc_core_entries SOURCES)
set(sources "")
foreach(source IN LISTS common entries)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY "${PROJECT_SOURCE_DIR}")
    list(APPEND sources "${source}")
endforeach()

cgm_add_objects(misuse_debug_core ${sources})
set_target_properties(misuse_debug_core PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_sources(misuse_debug PRIVATE $<TARGET_OBJECTS:misuse_debug_core>)
foreach(target misuse_debug_core misuse_debug)
    target_compile_options(${target} PRIVATE -UCGM_DEBUG -DCGM_DEBUG=1 -Og)
endforeach()
