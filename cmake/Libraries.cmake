# The shared library, the archive, and the core that interposes nothing.
find_package(Threads REQUIRED)
# liburcu's reference count is all in its header, so there is nothing to link.
find_path(URCU_INCLUDE_DIR urcu/ref.h)
if(NOT URCU_INCLUDE_DIR)
    message(FATAL_ERROR "cgmalloc needs liburcu's headers. On Debian and Ubuntu, install liburcu-dev.")
endif()

file(GLOB_RECURSE common_sources CONFIGURE_DEPENDS base/*.c accounting/*.c alloc/*.c api/*.c)
list(FILTER common_sources EXCLUDE REGEX "/alloc/libc/(malloc|mallinfo|interpose|self_limits)\\.c$")
set(entry_sources alloc/libc/malloc.c alloc/libc/mallinfo.c)

function(cgm_add_objects name)
    add_library(${name} OBJECT ${ARGN})
    set_target_properties(${name} PROPERTIES
        POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
    target_include_directories(${name} SYSTEM PRIVATE ${URCU_INCLUDE_DIR})
    # Without -fno-builtin-malloc, the compiler may turn part of calloc into a call to calloc.
    # The archive is linked ahead of time, which needs machine code, hence -fno-lto.
    target_compile_options(${name} PRIVATE -Wpedantic -Wconversion -Wmissing-prototypes
        -fno-builtin-malloc -fno-semantic-interposition -fno-plt -fno-lto -fno-strict-aliasing)
endfunction()

function(cgm_publish name)
    target_include_directories(${name} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endfunction()

cgm_add_objects(cgmalloc_common ${common_sources})
cgm_add_objects(cgmalloc_core_entries ${entry_sources})

add_library(cgmalloc_core STATIC
    $<TARGET_OBJECTS:cgmalloc_common> $<TARGET_OBJECTS:cgmalloc_core_entries>)
cgm_publish(cgmalloc_core)

if(CGM_SANITIZE)
    return()
endif()

cgm_add_objects(cgmalloc_entries ${entry_sources} alloc/libc/interpose.c alloc/libc/self_limits.c)
target_compile_definitions(cgmalloc_entries PRIVATE CGM_INTERPOSE)
set(objects $<TARGET_OBJECTS:cgmalloc_entries> $<TARGET_OBJECTS:cgmalloc_common>)

add_library(cgmalloc SHARED ${objects})
add_library(cgmalloc::cgmalloc ALIAS cgmalloc)
cgm_publish(cgmalloc)
set_target_properties(cgmalloc PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
    LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/cgmalloc.map)
# nodelete: threads outlive dlclose. now: lazy binding needs stack, and may allocate.
# initfirst: our fork handlers must be registered before any that allocate.
target_link_options(cgmalloc PRIVATE LINKER:-z,nodelete,-z,now,-z,initfirst
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/cgmalloc.map)

# One object, so that a static link takes the whole malloc family or none of it, with our
# internal names made local, so that they cannot collide with a program's.
set(whole ${PROJECT_BINARY_DIR}/cgmalloc${CMAKE_C_OUTPUT_EXTENSION})
add_custom_command(OUTPUT ${whole}
    COMMAND ${CMAKE_LINKER} -r -o ${whole} ${objects}
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${whole}
    DEPENDS cgmalloc_entries cgmalloc_common ${objects}
    COMMAND_EXPAND_LISTS VERBATIM)
add_library(cgmalloc_static STATIC ${whole})
cgm_publish(cgmalloc_static)
set_target_properties(cgmalloc_static PROPERTIES OUTPUT_NAME cgmalloc LINKER_LANGUAGE C)
