/* check.h: accounting's invariants, for the debug build and stress tests. */
#ifndef ACCOUNTING_STOCK_CHECK_H
#define ACCOUNTING_STOCK_CHECK_H

/* Returns NULL, or what is wrong. Other threads must be at rest. */
const char *accounting_check(void);

#endif
