cgm_add_test(accounting_counter SOURCES counter_test.c fixture.c CORE LABELS concurrent)
cgm_add_test(accounting_stock SOURCES stock_test.c fixture.c CORE)
