# Lua must reach us through malloc, which a sanitizer build does not replace.
if(NOT TARGET cgmalloc)
    return()
endif()

find_package(Threads REQUIRED)
find_path(LUA54_INCLUDE_DIR lua.h PATH_SUFFIXES lua5.4)
find_library(LUA54_LIBRARY NAMES lua5.4 lua-5.4)
if(NOT LUA54_INCLUDE_DIR OR NOT LUA54_LIBRARY)
    message(WARNING "The Lua example and its test are left out: install liblua5.4-dev.")
    return()
endif()

add_executable(lua_host lua_host.c)
target_include_directories(lua_host SYSTEM PRIVATE "${LUA54_INCLUDE_DIR}")
target_link_libraries(lua_host PRIVATE cgmalloc::cgmalloc "${LUA54_LIBRARY}" Threads::Threads)

set(host ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:lua_host>)
add_test(NAME example_lua_host
    COMMAND "${CMAKE_COMMAND}" "-DHOST=${host}" -P "${CMAKE_CURRENT_SOURCE_DIR}/check.cmake"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/scripts")
set_tests_properties(example_lua_host PROPERTIES TIMEOUT 120)
