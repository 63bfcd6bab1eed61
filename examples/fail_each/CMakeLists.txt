# SQLite must reach us through malloc, which a sanitizer build does not replace.
if(NOT TARGET cgmalloc)
    return()
endif()

find_package(SQLite3 QUIET)
if(NOT SQLite3_FOUND)
    message(WARNING "The fail_each example and its test are left out: install libsqlite3-dev.")
    return()
endif()

add_executable(fail_each fail_each.c)
target_link_libraries(fail_each PRIVATE cgmalloc::cgmalloc SQLite::SQLite3)

add_test(NAME example_fail_each COMMAND fail_each)
set_tests_properties(example_fail_each PROPERTIES TIMEOUT 120
    PASS_REGULAR_EXPRESSION "^Refused each of [1-9][0-9][0-9]+ allocations.* Nothing leaked")
