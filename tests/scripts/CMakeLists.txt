if(CMAKE_CROSSCOMPILING OR CGM_SANITIZE)
    return()
endif()

add_test(NAME scripts_check_layers COMMAND
    /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_check_layers.py)
