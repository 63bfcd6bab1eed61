# The cgmalloc command, driven as a user would drive it.
if(CMAKE_CROSSCOMPILING OR NOT TARGET cgmalloc_cli)
    return()
endif()

set(environment "CGM_TEST_COMMAND=$<TARGET_FILE:cgmalloc_cli>")

function(add_command_test name)
    add_test(NAME cli_${name} COMMAND /usr/bin/python3 -B -m unittest -v test_${name}
        WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
    set_tests_properties(cli_${name} PROPERTIES
        LABELS "${ARGN}" TIMEOUT 600 ENVIRONMENT "${environment}")
endfunction()

# These need no library to preload, so they run under the sanitizers too.
add_command_test(groups)
add_command_test(listing)
add_command_test(sharing)
add_command_test(upgrade)
if(NOT TARGET cgmalloc)
    return()
endif()

foreach(name cli_workload cli_workload_static)
    add_executable(${name} workload.c)
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
    target_compile_options(${name} PRIVATE -fno-builtin)
endforeach()
target_link_options(cli_workload_static PRIVATE -static)
add_executable(cli_confined confined.c)
target_include_directories(cli_confined PRIVATE ${PROJECT_SOURCE_DIR}/include)

list(APPEND environment
    "CGM_TEST_LIBRARY=$<TARGET_SONAME_FILE:cgmalloc>"
    "CGM_TEST_LIBDIR_FROM_BINDIR=$<TARGET_PROPERTY:cgmalloc_cli,LIBDIR_FROM_BINDIR>"
    "CGM_TEST_CONFINED=$<TARGET_FILE:cli_confined>"
    "CGM_TEST_WORKLOAD=$<TARGET_FILE:cli_workload>")
add_command_test(run)
add_command_test(signals)
add_command_test(budget)
add_command_test(unmanaged)
add_command_test(total)
add_command_test(giving_way)
add_command_test(resident)
add_command_test(report)
add_command_test(runner)
add_command_test(timeline)
add_command_test(advice)
add_command_test(sizing slow)
add_command_test(pace slow)
add_command_test(hints)
add_command_test(runtimes slow)
add_command_test(outsiders)

# Built as distributions build programs: optimised, and without frame pointers.
add_executable(cli_profiled profiled.cpp)
add_executable(cli_recorded recorded.c)
add_library(cli_profiled_plugin_a MODULE profiled_plugin.c)
add_library(cli_profiled_plugin_b MODULE profiled_plugin.c)
target_compile_definitions(cli_profiled_plugin_a PRIVATE HOLDER=held_by_plugin_a)
target_compile_definitions(cli_profiled_plugin_b PRIVATE HOLDER=held_by_plugin_b)
foreach(name cli_profiled cli_recorded cli_profiled_plugin_a cli_profiled_plugin_b)
    target_compile_options(${name} PRIVATE -O2 -g -fomit-frame-pointer -fno-builtin)
    target_link_options(${name} PRIVATE LINKER:--build-id)
endforeach()
target_link_libraries(cli_profiled PRIVATE cgmalloc Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(cli_recorded PRIVATE cgmalloc ${CMAKE_DL_LIBS})
list(APPEND environment "CGM_TEST_PROFILED=$<TARGET_FILE:cli_profiled>")
add_command_test(profile)
add_command_test(profile_recording)
add_command_test(profile_views)
add_command_test(profile_tools slow)
