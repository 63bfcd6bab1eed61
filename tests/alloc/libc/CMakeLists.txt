cgm_add_test(libc_malloc SOURCES malloc_test.c)
cgm_add_test(libc_environment SOURCES environment_test.c)
cgm_add_checked_run(libc_malloc)
