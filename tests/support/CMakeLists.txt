# A test that starts another of our programs needs the emulator too. It arrives as C strings.
set(emulator_words "")
if(CMAKE_CROSSCOMPILING)
    foreach(word IN LISTS CMAKE_CROSSCOMPILING_EMULATOR)
        string(APPEND emulator_words "\"${word}\",")
    endforeach()
endif()

function(add_support_library name allocator)
    add_library(${name} STATIC EXCLUDE_FROM_ALL child.c test.c)
    target_include_directories(${name} PUBLIC "${PROJECT_SOURCE_DIR}" "${CMOCKA_INCLUDE_DIR}")
    target_link_libraries(${name} PUBLIC ${allocator} "${CMOCKA_LIBRARY}" Threads::Threads)
    # Otherwise the compiler removes a malloc whose result is only freed.
    target_compile_options(${name} PUBLIC -fno-builtin)
    target_compile_definitions(${name} PRIVATE "CGM_TEST_EMULATOR=${emulator_words}")
    if(CGM_SANITIZE)
        target_compile_definitions(${name} PUBLIC CGM_TEST_SANITIZED=1)
    endif()
endfunction()

add_support_library(cgm_test_support_core cgmalloc_core)
target_compile_definitions(cgm_test_support_core PUBLIC CGM_TEST_CORE=1)

if(TARGET cgmalloc)
    add_support_library(cgm_test_support cgmalloc)
    add_support_library(cgm_test_support_archive cgmalloc_static)
endif()
