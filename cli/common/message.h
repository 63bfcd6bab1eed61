/*
 * message.h: lines on stderr, and the ways the command gives up.
 *
 * A message is escaped as a whole, so callers may quote any text in it. Nothing
 * here allocates: inside a run, our own malloc may be refused.
 */
#ifndef CLI_COMMON_MESSAGE_H
#define CLI_COMMON_MESSAGE_H

#include <stdbool.h>

#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))

enum status {
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
    STATUS_LIMIT_HIT = 124, /* For --fail-if-hit, as timeout has it for its limit. */
    /* Those of `run`, which leaves the low numbers to its command, as env does. */
    STATUS_RUN_FAILED = 125,
    STATUS_CANNOT_EXECUTE = 126,
    STATUS_NOT_FOUND = 127
};

/* Names the subcommand whose help a usage error points to. */
void message_set_command(const char *name);

/* From now on, every failure exits with STATUS_RUN_FAILED. */
void message_use_run_status(void);

/*
 * From now on, `say` does not wait for stderr, which may be a full pipe: what cannot be written
 * is kept for message_flush. SIGCHLD must be blocked, and may be raised.
 */
void message_never_wait(void);
void message_flush(bool may_wait);

PRINTF_LIKE void say(const char *format, ...);
PRINTF_LIKE _Noreturn void fail(const char *format, ...);
PRINTF_LIKE _Noreturn void fail_usage(const char *format, ...);

#endif
