/* sanitizer.c: makes way for a sanitizer that is a shared library. */
#include "alloc/libc/environment.h"
#include "alloc/libc/winner.h"
#include "base/syscall.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/auxv.h>

#define PRELOAD_PREFIX "LD_PRELOAD="

/* Copies a list of preloads, but for our file. Returns whether that was in it. */
static bool copy_others(char *to, const char *list, const char *our_name)
{
    size_t name_length = strlen(our_name);
    bool is_found = false;

    while (*list != '\0') {
        size_t length = strcspn(list, ": ");
        const char *folder_end = memrchr(list, '/', length);
        const char *name = folder_end == NULL ? list : folder_end + 1;
        bool is_ours =
            name + name_length == list + length && memcmp(name, our_name, name_length) == 0;

        length += list[length] != '\0';
        if (!is_ours)
            to = (char *)memcpy(to, list, length) + length;
        is_found |= is_ours;
        list += length;
    }
    *to = '\0';
    return is_found;
}

NOINLINE static void restart_without_us(char **arguments, char **variables)
{
    const char *list = environment_text("LD_PRELOAD");
    char setting[4 * PATH_MAX] = PRELOAD_PREFIX;
    char program[PATH_MAX] = "";

    /* With no AT_BASE the loader was run as a command, and its options are lost. */
    if (list == NULL || strlen(list) + sizeof(PRELOAD_PREFIX) > sizeof(setting) ||
        !copy_others(setting + strlen(PRELOAD_PREFIX), list, module_file_name(module_of_ours())) ||
        getauxval(AT_BASE) == 0 ||
        SYSCALL(readlinkat, AT_FDCWD, "/proc/self/exe", program, sizeof(program) - 1) < 0)
        return;
    for (char **entry = variables; *entry != NULL; entry++) {
        char *before = *entry;

        if (before + strlen(PRELOAD_PREFIX) != list)
            continue;
        report_unused_budget("a sanitizer");
        *entry = setting;
        SYSCALL(execve, program, arguments, variables);
        *entry = before;
    }
}

void libc_make_way_for_sanitizer(char **arguments, char **variables)
{
    FOR_EACH_MODULE (each, modules_put_us_before_libc() ? module_of_ours() : NULL) {
        if (module_defines(each, "__sanitizer_set_report_path") && module_defines(each, "malloc"))
            restart_without_us(arguments, variables);
    }
}
