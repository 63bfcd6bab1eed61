/*
 * appeal.h: puts a request that is about to be refused to the process's supervisor.
 *
 * A refused process often ends within a millisecond, so it stays until the supervisor has seen
 * who it is. That happens once. A supervisor that paces may also tell it to wait, because
 * another job will end and leave room; such a supervisor is asked at most once a second.
 */
#ifndef ACCOUNTING_PRESSURE_APPEAL_H
#define ACCOUNTING_PRESSURE_APPEAL_H

#include "base/compiler.h"

/*
 * True, after a short sleep, if the charge should be tried again. `*patience_ms` starts at 0 for
 * each charge, and if it is no longer 0 when the charge succeeds, appeal_withdraw must follow.
 */
bool appeal(uint32_t refuser, uint64_t bytes, uint64_t *patience_ms);
void appeal_withdraw(uint64_t *patience_ms);

#endif
