cmake_minimum_required(VERSION 3.22)

file(STRINGS include/cgmalloc.h version REGEX "^#define CGM_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(cgmalloc VERSION ${version} DESCRIPTION "malloc with memory budgets" LANGUAGES C)

# The compiler is asked, since it may use another C library than the machine's own.
try_compile(CGM_HAVE_GLIBC ${PROJECT_BINARY_DIR}/glibc_check ${PROJECT_SOURCE_DIR}/cmake/glibc.c)
if(NOT CGM_HAVE_GLIBC)
    message(FATAL_ERROR "cgmalloc needs glibc 2.34 or later, which ${CMAKE_C_COMPILER} does not "
        "build for. Other C libraries, such as Alpine's musl, are not supported.")
endif()

option(CGM_BUILD_TESTS "Build the tests and examples (needs cmocka)" OFF)
option(CGM_BUILD_BENCH "Build the benchmark's programs" OFF)
option(CGM_WERROR "Treat warnings as errors" OFF)
option(CGM_DEBUG "Check invariants, the lock order and misuse of the heap" OFF)
set(CGM_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize. Nothing is then interposed.")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
if(PROJECT_IS_TOP_LEVEL)
    set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)

add_compile_definitions(_GNU_SOURCE CGM_DEBUG=$<BOOL:${CGM_DEBUG}>)
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${CGM_WERROR}>:-Werror>)
if(CGM_SANITIZE MATCHES thread)
    add_compile_definitions(CGM_THREAD_SANITIZER=1)
endif()
if(CGM_SANITIZE)
    add_compile_options(-fsanitize=${CGM_SANITIZE} -fno-sanitize-recover=all -g
        -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${CGM_SANITIZE})
endif()

include(cmake/Libraries.cmake)
add_subdirectory(cli)
include(cmake/Packaging.cmake)

if(CGM_BUILD_TESTS)
    enable_language(CXX)
    enable_testing()
    add_subdirectory(tests)
    add_subdirectory(examples)
endif()
if(CGM_BUILD_BENCH)
    add_subdirectory(bench)
endif()
