# Each folder is one example, which also runs as a test.
file(GLOB examples CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" "*/CMakeLists.txt")
list(TRANSFORM examples REPLACE "/CMakeLists.txt$" "")
foreach(example IN LISTS examples)
    add_subdirectory(${example})
endforeach()
