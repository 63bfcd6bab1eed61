# A fuzz target can compile calls.c and model.c too, and link cgm_test_support_core.
cgm_add_test(model_calls SOURCES calls_test.c calls.c model.c)

cgm_add_test(model_threads SOURCES threads_test.c model.c LABELS concurrent)
cgm_add_test(model_threads_without_membarrier SOURCES threads_test.c model.c
    LABELS concurrent ENVIRONMENT CGMALLOC_MEMBARRIER=0)
cgm_add_checked_run(model_calls)
cgm_add_checked_run(model_threads)
