cgm_add_test(base_size SOURCES size_test.c CORE)
cgm_add_test(base_container SOURCES container_test.c CORE)
cgm_add_test(base_stat SOURCES stat_test.c CORE LABELS concurrent)
