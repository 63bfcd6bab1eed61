find_package(Threads REQUIRED)

add_executable(lru_cache lru_cache.c)
if(TARGET cgmalloc)
    target_link_libraries(lru_cache PRIVATE cgmalloc::cgmalloc Threads::Threads)
else()
    target_link_libraries(lru_cache PRIVATE cgmalloc_core Threads::Threads)
endif()

add_test(NAME example_lru_cache COMMAND lru_cache)
set_tests_properties(example_lru_cache PROPERTIES TIMEOUT 120)
