# The shared library, the archive, and the core that interposes nothing.
find_package(Threads REQUIRED)
# liburcu's lists are all in its headers, so there is nothing to link.
find_path(URCU_INCLUDE_DIR urcu/list.h)
if(NOT URCU_INCLUDE_DIR)
    message(FATAL_ERROR "cgmalloc needs liburcu's headers. On Debian and Ubuntu, install liburcu-dev.")
endif()

file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
    base/*.c accounting/*.c alloc/*.c api/*.c formats/*.c)
set(other_libcs glibc musl)
list(REMOVE_ITEM other_libcs ${CGM_LIBC})
list(FILTER all_sources EXCLUDE REGEX "^alloc/libc/${other_libcs}/")

# Moves the files of alloc/libc, and of our C library's folder there, out of common_sources.
set(common_sources ${all_sources})
macro(cgm_set_apart name pattern)
    set(${name} ${common_sources})
    list(FILTER ${name} INCLUDE REGEX "^alloc/libc/(${CGM_LIBC}/)?(${pattern})[.]c$")
    list(REMOVE_ITEM common_sources ${${name}})
endmacro()
cgm_set_apart(entry_sources "malloc|derived|stats|mallinfo")
cgm_set_apart(interposing_sources "interpose|redirect|self_limits|winner|wrappers")
cgm_set_apart(archive_sources archive)
cgm_set_apart(hints_entry shared/load_hints_only)
cgm_set_apart(shared_sources "shared/.*")

# Allocating, freeing and refilling a stock run through these files and folders. The rest is
# optimised for size.
set(hot_sources
    accounting/charge.c accounting/ledger/page_counter.c accounting/ledger/txn.c
    accounting/stock/byte_stock.c accounting/stock/grant.c
    alloc/libc/malloc.c alloc/libc/glibc/shared/new.c alloc/object/ alloc/page/ alloc/slab/
    api/caches.c api/objects.c api/quick.c api/runtime.c api/scope.c)
# These run before hooks on our imports are undone. Optimised for size, they would call memcpy.
set(early_sources alloc/libc/module.c alloc/libc/redirect.c alloc/libc/shared/load.c
    alloc/libc/shared/load_hints_only.c alloc/libc/glibc/loader.c)
string(JOIN | full_speed_pattern ${hot_sources} ${early_sources})

# Intel's CPUs from Skylake to Cascade Lake decode a jump afresh each time if it meets a 32-byte
# boundary. GNU as avoids that with prefixes. clang would add instructions.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    set(place_jumps -Wa,-mbranches-within-32B-boundaries)
endif()

foreach(source IN LISTS all_sources)
    if(source MATCHES "^(${full_speed_pattern})")
        set(options ${place_jumps})
    else()
        set(options $<$<NOT:$<CONFIG:Debug>>:-Os> -ffunction-sections)
    endif()
    set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${options}")
endforeach()

function(cgm_add_objects name)
    add_library(${name} OBJECT ${ARGN})
    set_target_properties(${name} PROPERTIES
        POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
    target_include_directories(${name} SYSTEM PRIVATE ${URCU_INCLUDE_DIR})
    # Without -fno-builtin-malloc, the compiler may turn part of calloc into a call to calloc.
    # The archive is linked ahead of time, which needs machine code, hence -fno-lto.
    # With -fexceptions, as some distributions pass, each cleanup attribute would call our private
    # unwinder.
    target_compile_options(${name} PRIVATE -Wpedantic -Wconversion -Wmissing-prototypes
        -fno-builtin-malloc -fno-semantic-interposition -fno-plt -fno-lto -fno-strict-aliasing
        -fno-exceptions)
endfunction()

# Profiles use a private copy of libgcc's unwinder, whose searches we vet: see alloc/profile/unwind.h.
execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libgcc_eh.a
    OUTPUT_VARIABLE unwinder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
set(vet_unwinder --wrap=_Unwind_Find_FDE --wrap=_dl_find_object)
list(JOIN vet_unwinder , vet_unwinder_option)

function(cgm_publish name)
    target_include_directories(${name} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${name} PRIVATE Threads::Threads)
endfunction()

# One object, so that a static link takes the whole malloc family or none of it, with our
# internal names and the unwinder's made local, so that they cannot collide with a program's.
function(cgm_add_archive name entries renames)
    set(parts $<TARGET_OBJECTS:${entries}> $<TARGET_OBJECTS:cgmalloc_common>
        $<TARGET_OBJECTS:cgmalloc_archive_only>)
    set(whole ${PROJECT_BINARY_DIR}/${name}${CMAKE_C_OUTPUT_EXTENSION})
    add_custom_command(OUTPUT ${whole}
        COMMAND ${CMAKE_LINKER} -r ${vet_unwinder} -o ${whole} ${parts} ${unwinder}
        COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${renames} ${whole}
        DEPENDS ${entries} cgmalloc_common cgmalloc_archive_only ${parts}
        COMMAND_EXPAND_LISTS VERBATIM)
    add_library(${name} STATIC ${ARGN} ${whole})
    cgm_publish(${name})
    target_link_libraries(${name} PRIVATE rt) # For archive.c, before glibc 2.34.
    set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
endfunction()

cgm_add_objects(cgmalloc_common ${common_sources})
cgm_add_objects(cgmalloc_archive_only ${archive_sources})
cgm_add_objects(cgmalloc_core_entries ${entry_sources})

add_library(cgmalloc_core STATIC
    $<TARGET_OBJECTS:cgmalloc_common> $<TARGET_OBJECTS:cgmalloc_core_entries>)
cgm_publish(cgmalloc_core)

target_link_options(cgmalloc_core INTERFACE LINKER:${vet_unwinder_option})

# The core as the Rust crate links it: see bindings/rust/choose.c. musl has no indirect functions.
cgm_add_objects(cgmalloc_rust_entries EXCLUDE_FROM_ALL ${entry_sources})
set(renames "")
if(CGM_LIBC STREQUAL glibc)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cmake/cgmalloc.map)
    file(READ cmake/cgmalloc.map versions)
    string(REGEX MATCHALL "cgm_[a-z_]+" functions "${versions}")
    set(choices "")
    foreach(name IN LISTS functions)
        string(APPEND choices "CHOOSE(${name})\n")
        list(APPEND renames --redefine-sym=${name}=own_${name} --redefine-sym=chosen_${name}=${name})
    endforeach()
    file(CONFIGURE OUTPUT rust/public_functions.h CONTENT "${choices}")
    target_sources(cgmalloc_rust_entries PRIVATE bindings/rust/choose.c)
    target_include_directories(cgmalloc_rust_entries PRIVATE ${PROJECT_BINARY_DIR}/rust)
endif()
cgm_add_archive(cgmalloc_embedded cgmalloc_rust_entries "${renames}" EXCLUDE_FROM_ALL)

if(CGM_SANITIZE)
    return()
endif()

cgm_add_objects(cgmalloc_entries ${entry_sources} ${interposing_sources})
target_compile_definitions(cgmalloc_entries PRIVATE CGM_INTERPOSE)
set(objects $<TARGET_OBJECTS:cgmalloc_entries> $<TARGET_OBJECTS:cgmalloc_common>)

# What only the loader can put in another library's place. C++ exceptions pass through it.
cgm_add_objects(cgmalloc_shared_only ${shared_sources})
target_compile_options(cgmalloc_shared_only PRIVATE -fexceptions)

# A fast path that starts on a cache line is fetched in fewer pieces.
set_property(SOURCE alloc/libc/malloc.c alloc/libc/glibc/shared/new.c api/quick.c api/runtime.c
    APPEND PROPERTY COMPILE_OPTIONS -falign-functions=64)

add_library(cgmalloc SHARED ${objects} $<TARGET_OBJECTS:cgmalloc_shared_only>)
add_library(cgmalloc::cgmalloc ALIAS cgmalloc)
cgm_publish(cgmalloc)
target_link_libraries(cgmalloc PRIVATE ${unwinder})
set_target_properties(cgmalloc PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
    LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/cgmalloc.map)
# nodelete: threads outlive dlclose. now: lazy binding needs stack, and may allocate.
# initfirst: our fork handlers must be registered before any that allocate.
# separate-code: we edit our symbol table, and no page may be writable and executable at once.
# sort-section: puts SPARSE variables after the others.
target_link_options(cgmalloc PRIVATE LINKER:-z,nodelete,-z,now,-z,initfirst,-z,separate-code
    LINKER:--gc-sections,--sort-section=name LINKER:${vet_unwinder_option}
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/cgmalloc.map)

# The hints with no malloc, for `cgmalloc run --resident`.
set(hints_sources ${shared_sources} ${interposing_sources})
list(FILTER hints_sources INCLUDE REGEX "/(redirect|winner|cgroup_files|node_heap|hints|sanitizer)[.]c$")
cgm_add_objects(cgmalloc_hints_only ${hints_entry} ${hints_sources})
add_library(cgmalloc_hints SHARED $<TARGET_OBJECTS:cgmalloc_hints_only>)
target_link_libraries(cgmalloc_hints PRIVATE cgmalloc_core ${unwinder})
set_target_properties(cgmalloc_hints PROPERTIES OUTPUT_NAME cgmalloc-hints SOVERSION 0
    LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/hints.map)
target_link_options(cgmalloc_hints PRIVATE LINKER:-z,now,-z,initfirst,--gc-sections
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/hints.map)

# musl takes this name for its own, and glibc has it. So the library loads on both, and can say
# which it is for. A musl that has a soname, as Alpine's does, keeps that.
if(CGM_LIBC STREQUAL musl)
    execute_process(COMMAND ${CMAKE_C_COMPILER} -shared -Wl,--trace -x c /dev/null -o libc_check/empty.so
        WORKING_DIRECTORY ${PROJECT_BINARY_DIR} OUTPUT_VARIABLE inputs COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCH "/[^\n(]*/libc[.]so" libc_file "${inputs}")
    file(CREATE_LINK ${libc_file} ${PROJECT_BINARY_DIR}/libc_check/libpthread.so.0 SYMBOLIC)
    target_link_libraries(cgmalloc PRIVATE -L${PROJECT_BINARY_DIR}/libc_check -l:libpthread.so.0
        -Wl,--as-needed)
endif()

cgm_add_archive(cgmalloc_static cgmalloc_entries "")
set_target_properties(cgmalloc_static PROPERTIES OUTPUT_NAME cgmalloc)
# -static leaves out the index that our unwinder needs.
target_link_options(cgmalloc_static INTERFACE LINKER:--eh-frame-hdr)
