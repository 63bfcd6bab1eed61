#include "cli/common/message.h"

#include "cli/common/text.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define MESSAGE_BYTES 8192

static const char *command_name;
static bool uses_run_status;

void message_set_command(const char *name)
{
    command_name = name;
}

void message_use_run_status(void)
{
    uses_run_status = true;
}

__attribute__((format(printf, 1, 0))) static void print_line(const char *format, va_list arguments)
{
    char raw[MESSAGE_BYTES];
    char escaped[MESSAGE_BYTES];

    vsnprintf(raw, sizeof(raw), format, arguments);
    text_for_terminal(escaped, sizeof(escaped), raw);
    fprintf(stderr, "cgmalloc: %s\n", escaped);
}

void say(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
}

void fail(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
    exit(uses_run_status ? STATUS_RUN_FAILED : STATUS_FAILED);
}

void fail_usage(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
    if (command_name != NULL)
        fprintf(stderr, "Try 'cgmalloc %s --help'.\n", command_name);
    else
        fputs("Try 'cgmalloc --help'.\n", stderr);
    exit(uses_run_status ? STATUS_RUN_FAILED : STATUS_USAGE);
}
