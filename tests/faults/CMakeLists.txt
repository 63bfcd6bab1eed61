# kernel.c defines all that base/syscall.c does, so the linker leaves that file in the archive.
add_library(faults_kernel OBJECT kernel.c workload.c memory_tour.c pressure_tour.c)
target_link_libraries(faults_kernel PRIVATE cgm_test_support_core)

foreach(topic sweep hosts barrier)
    cgm_add_test(faults_${topic} CORE LABELS native
        SOURCES ${topic}_test.c $<TARGET_OBJECTS:faults_kernel>)
endforeach()
set_tests_properties(faults_sweep PROPERTIES COST 100) # The longest starts first.
