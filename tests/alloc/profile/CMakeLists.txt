cgm_add_test(alloc_profile SOURCES profile_test.c LABELS concurrent)
cgm_add_checked_run(alloc_profile)
