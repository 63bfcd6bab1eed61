/*
 * high.h: a thread's debts to the groups that it has pushed over high, and their settlement.
 *
 * Callers hold no lock.
 */
#ifndef ACCOUNTING_PRESSURE_HIGH_H
#define ACCOUNTING_PRESSURE_HIGH_H

#include "base/hooks.h"

/* 64 seconds times the square of the relative excess, for each 256 KiB of debt; 2 s at most. */
uint32_t high_delay_ms(uint64_t usage, uint64_t high, uint64_t debt_bytes);

/* A safe point: reclaims, and returns the delay that is due. */
uint32_t high_settle(void);

#endif
