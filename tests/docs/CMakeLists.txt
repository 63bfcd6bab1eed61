if(CMAKE_CROSSCOMPILING OR NOT TARGET cgmalloc)
    return()
endif()

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME docs COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_docs.py)
set_tests_properties(docs PROPERTIES TIMEOUT 300 ENVIRONMENT
    "SOURCE_DIR=${PROJECT_SOURCE_DIR};BUILD_DIR=${PROJECT_BINARY_DIR};CMAKE=${CMAKE_COMMAND}")
