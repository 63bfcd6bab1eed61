# All link the core, whose malloc is not the process's: a test's own process never joins a ledger.
add_library(ledger_stage OBJECT EXCLUDE_FROM_ALL actor.c jobs.c)
target_link_libraries(ledger_stage PRIVATE cgm_test_support_core)

foreach(topic IN ITEMS lifetime fork budget kill step damage full format view notes crowd deleted)
    cgm_add_test(ledger_${topic} CORE LABELS native
        SOURCES ${topic}_test.c $<TARGET_OBJECTS:ledger_stage>)
endforeach()

target_link_options(ledger_crowd PRIVATE LINKER:--wrap=os_syscall,--wrap=os_coarse_ms,--wrap=spin_for)
target_link_options(ledger_format PRIVATE LINKER:--wrap=os_syscall,--wrap=os_sleep_us)
target_compile_definitions(ledger_step PRIVATE
    CGM_TEST_CAN_STEP=$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>)
target_compile_definitions(ledger_format PRIVATE
    CGM_TEST_FIXTURE="${CMAKE_CURRENT_SOURCE_DIR}/format1.txt")
