# The binding itself is include/cgmalloc.hpp. This example also builds alone, against an installed
# cgmalloc.
cmake_minimum_required(VERSION 3.22)
project(cgmalloc_tenants CXX)

if(NOT TARGET cgmalloc::cgmalloc)
    find_package(cgmalloc REQUIRED)
endif()
find_package(Threads REQUIRED)

add_executable(cpp_tenants tenants.cpp)
target_compile_features(cpp_tenants PRIVATE cxx_std_20)
target_link_libraries(cpp_tenants PRIVATE cgmalloc::cgmalloc Threads::Threads)
