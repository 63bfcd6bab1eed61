if(NOT TARGET cgmalloc)
    return()
endif()

set(environment
    CGM_TEST_LIBRARY=$<TARGET_FILE:cgmalloc> CGM_TEST_ARCHIVE=$<TARGET_FILE:cgmalloc_static>
    CC=${CMAKE_C_COMPILER} NM=${CMAKE_NM} READELF=${CMAKE_READELF})
add_test(NAME abi COMMAND /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_abi.py -v)
set_tests_properties(abi PROPERTIES LABELS abi TIMEOUT 120 ENVIRONMENT "${environment}")
