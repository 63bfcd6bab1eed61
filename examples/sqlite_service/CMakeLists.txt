# SQLite must reach us through malloc, which a sanitizer build does not replace.
if(NOT TARGET cgmalloc)
    return()
endif()

find_package(Threads REQUIRED)
find_package(SQLite3 QUIET)
if(NOT SQLite3_FOUND)
    message(WARNING "The SQLite example and its test are left out: install libsqlite3-dev.")
    return()
endif()

add_executable(sqlite_service sqlite_service.c)
target_compile_definitions(sqlite_service PRIVATE _POSIX_C_SOURCE=200809L)
target_link_libraries(sqlite_service PRIVATE cgmalloc::cgmalloc SQLite::SQLite3 Threads::Threads)

set(service ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:sqlite_service>)
add_test(NAME example_sqlite_service
    COMMAND "${CMAKE_COMMAND}" "-DSERVICE=${service}" -P "${CMAKE_CURRENT_SOURCE_DIR}/check.cmake")
set_tests_properties(example_sqlite_service PROPERTIES TIMEOUT 120)
