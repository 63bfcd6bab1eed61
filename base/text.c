#include "base/text.h"

#include "base/syscall.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

#define LINE_BYTES 640

struct text text_in(char *buffer, size_t size)
{
    if (size != 0)
        buffer[0] = '\0';
    return (struct text){.buffer = buffer, .size = size};
}

static void add_char(struct text *text, char character)
{
    if (text->length + 1 < text->size) {
        text->buffer[text->length] = character;
        text->buffer[text->length + 1] = '\0';
    }
    text->length++;
}

/* A negative width pads on the right. */
static void add_field(struct text *text, const char *field, long width)
{
    long length = (long)strlen(field);

    for (long i = length; i < width; i++)
        add_char(text, ' ');
    for (long i = 0; i < length; i++)
        add_char(text, (char)((unsigned char)field[i] < ' ' ? '?' : field[i]));
    for (long i = length; i < -width; i++)
        add_char(text, ' ');
}

static void add_number(struct text *text, uint64_t value, unsigned base, long width)
{
    char digits[24] = {0};
    char *first = &digits[sizeof(digits) - 1];

    do {
        *--first = "0123456789abcdef"[value % base];
        value /= base;
    } while (value != 0);
    add_field(text, first, width);
}

static void add_formatted(struct text *text, const char *format, va_list arguments)
{
    for (; *format != '\0'; format++) {
        if (*format != '%') {
            add_char(text, *format);
            continue;
        }
        long sign = *++format == '-' ? -1 : 1;
        long width = 0;

        for (format += sign < 0; *format >= '0' && *format <= '9'; format++)
            width = width * 10 + sign * (*format - '0');

        if (*format == 's') {
            add_field(text, va_arg(arguments, const char *), width);
        } else if (*format == 'p') {
            add_field(text, "0x", 0);
            add_number(text, (uintptr_t)va_arg(arguments, void *), 16, 0);
        } else if (*format == 'l') {
            add_number(text, va_arg(arguments, uint64_t), 10, width);
            format++;
        } else {
            add_number(text, va_arg(arguments, unsigned), 10, width);
        }
    }
}

void text_add(struct text *text, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    add_formatted(text, format, arguments);
    va_end(arguments);
}

void text_add_limit(struct text *text, uint64_t bytes)
{
    if (bytes == UINT64_MAX)
        text_add(text, "max");
    else
        text_add(text, "%" PRIu64, bytes);
}

void report(const char *format, ...)
{
    char line[LINE_BYTES];
    struct text text = text_in(line, sizeof(line));
    va_list arguments;

    text_add(&text, "cgmalloc: ");
    va_start(arguments, format);
    add_formatted(&text, format, arguments);
    va_end(arguments);

    size_t length = min_u64(text.length, sizeof(line) - 1);

    line[length] = '\n';
    while (SYSCALL(write, STDERR_FILENO, line, length + 1) == -EINTR)
        continue;
}
