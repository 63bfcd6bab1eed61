cgm_add_test(soak SOURCES soak.c churn.c CORE LABELS concurrent native)
