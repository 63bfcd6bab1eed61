function(add_field_test name topic)
    cgm_add_test(field_${name} SOURCES ${topic}_test.c field.c churn.c ${ARGN})
    # Lazy binding alone can overflow the smallest stack.
    target_link_options(field_${name} PRIVATE LINKER:-z,now)
    target_link_libraries(field_${name} PRIVATE ${CMAKE_DL_LIBS})
endfunction()

add_field_test(thread thread)

# qemu-user itself does not survive a fork beside busy threads.
add_field_test(fork fork LABELS native)
add_field_test(fork_long fork LABELS native slow)
target_compile_definitions(field_fork PRIVATE FORK_COUNT=200)
target_compile_definitions(field_fork_long PRIVATE FORK_COUNT=1000)

if(NOT TARGET cgmalloc)
    message(STATUS "Most field tests are left out: under a sanitizer, malloc and RSS are not ours")
    return()
endif()

foreach(topic memory large address_space host)
    add_field_test(${topic} ${topic} LABELS native)
endforeach()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    # The C library's start files may lack landing pads. The symbols share pages with the code.
    add_library(field_guarded SHARED guarded.c)
    target_compile_options(field_guarded PRIVATE -mbranch-protection=bti)
    target_link_options(field_guarded PRIVATE -nostdlib LINKER:-z,noseparate-code)
    cgm_add_test(field_guard SOURCES guard_test.c)
    target_link_libraries(field_guard PRIVATE cgmalloc field_guarded ${CMAKE_DL_LIBS})
endif()

# Each way of linking has its own way to keep fork apart from musl's list of streams.
if(CGM_LIBC STREQUAL musl)
    foreach(link pie static)
        add_executable(field_fork_${link} fork_test.c field.c churn.c)
        target_compile_definitions(field_fork_${link} PRIVATE FORK_COUNT=40)
        target_link_libraries(field_fork_${link} PRIVATE cgm_test_support_archive -${link})
        add_test(NAME field_fork_${link} COMMAND field_fork_${link})
    endforeach()
    return()
endif()

add_field_test(loader loader LABELS native)
add_field_test(side_effects side_effects CORE LABELS native)

# Libraries and programs that play the host's part.
add_library(field_plugin MODULE plugin.c)
add_library(field_linked_plugin MODULE plugin.c)
add_library(field_hooks MODULE hooks.c)
add_library(field_dependency SHARED dependency.c)
add_executable(field_early_host_shared early_host.c)
add_executable(field_early_host_archive early_host.c)
add_executable(field_plain_host plain_host.c)

target_link_libraries(field_linked_plugin PRIVATE cgmalloc)
target_link_libraries(field_early_host_shared PRIVATE cgmalloc field_dependency)
target_link_libraries(field_early_host_archive PRIVATE cgmalloc_static field_dependency)
target_link_libraries(field_plain_host PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

set(paths LIBRARY="$<TARGET_FILE:cgmalloc>")
foreach(part plugin linked_plugin hooks dependency early_host_shared early_host_archive plain_host)
    target_compile_options(field_${part} PRIVATE -fno-builtin)
    target_include_directories(field_${part} PRIVATE
        "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/include")
    add_dependencies(field_loader field_${part})
    string(TOUPPER ${part} macro)
    list(APPEND paths ${macro}="$<TARGET_FILE:field_${part}>")
endforeach()
add_dependencies(field_side_effects field_plain_host cgmalloc)
target_compile_definitions(field_loader PRIVATE ${paths})
target_compile_definitions(field_side_effects PRIVATE ${paths})

# Never built. It tells clang-tidy how these are compiled.
file(GLOB neighbours CONFIGURE_DEPENDS neighbours/*.c neighbours/*.cpp)
add_library(field_neighbours OBJECT EXCLUDE_FROM_ALL ${neighbours})
target_include_directories(field_neighbours PRIVATE "${PROJECT_SOURCE_DIR}")
set_target_properties(field_neighbours PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF)

# These build their own programs, in many combinations, and run them.
function(add_neighbours_test name unittest_name)
    add_test(NAME field_${name} COMMAND /usr/bin/python3 -B -m unittest -v ${unittest_name}
        WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/neighbours)
    set(environment CGM_TEST_LIBRARY=$<TARGET_FILE:cgmalloc>
        CGM_TEST_ARCHIVE=$<TARGET_FILE:cgmalloc_static> CGM_TEST_CLI=${PROJECT_BINARY_DIR}/cgmalloc)
    set_tests_properties(field_${name} PROPERTIES
        LABELS "${ARGN}" TIMEOUT 900 ENVIRONMENT "${environment}")
endfunction()

if(NOT CMAKE_CROSSCOMPILING)
    add_neighbours_test(libc test_libc)
    add_neighbours_test(profiled test_profiled)
    add_neighbours_test(operators test_operators.Libstdcxx)
    add_neighbours_test(operators_libcxx test_operators.Libcxx slow)
    add_neighbours_test(allocators test_allocators slow)
    add_neighbours_test(debian_programs test_debian slow)
    set_property(TEST field_debian_programs APPEND PROPERTY ENVIRONMENT
        CGM_TEST_SERVERS=${PROJECT_BINARY_DIR}/servers)
endif()
