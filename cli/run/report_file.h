/* report_file.h: the JSON of `run --report`. */
#ifndef CLI_RUN_REPORT_FILE_H
#define CLI_RUN_REPORT_FILE_H

#include "cli/run/report.h"

struct ending {
    char *const *command;
    int status;
    int signal_number; /* 0 if the command exited. */
    uint64_t max_bytes;
    size_t survivor_count;
    struct outcome outcome;
};

/* Comes before the command starts, and exits if the report could not be written afterwards. */
void report_file_prepare(const char *path);

/* False, after a message, on failure. */
bool report_file_write(const struct report *report, const struct ending *ending);

#endif
