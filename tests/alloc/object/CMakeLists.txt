cgm_add_test(object_realloc SOURCES realloc_test.c)
cgm_add_test(object_race SOURCES race_test.c LABELS concurrent)
cgm_add_test(object_refusal SOURCES refusal_test.c LABELS concurrent)
cgm_add_checked_run(object_realloc)
