#include "cli/common/proc.h"

#include "cli/common/numbers.h"
#include "cli/common/portable.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum {
    STAT_PARENT = 4,
    STAT_PROCESS_GROUP = 5,
    STAT_SESSION = 6,
    STAT_FLAGS = 9,
    STAT_MINOR_FAULTS = 10,
    STAT_THREADS = 20,
    STAT_START = 22,
    STAT_CODE = 26
};

#define FLAG_FORKED_WITHOUT_EXEC 0x40 /* In STAT_FLAGS; ps shows it as flag 1. */
#define FLAG_EXITING 0x4
#define FLAG_KERNEL_THREAD 0x200000

#define SIGNAL_BIT(number) (1ULL << ((number)-1))
#define ENDING_SIGNALS                                                                             \
    (SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGQUIT) | SIGNAL_BIT(SIGKILL) |         \
     SIGNAL_BIT(SIGTERM))

#define EXEC_MS 1000 /* The longest that we wait for an exec to end. */

static int last_error;
static unsigned error_count;

int proc_error(void)
{
    return last_error;
}

unsigned proc_error_count(void)
{
    return error_count;
}

bool proc_is_ours(void)
{
    char link[16] = "";

    return readlink("/proc/self", link, sizeof(link) - 1) > 0 && strtol(link, NULL, 10) == getpid();
}

static int open_file(pid_t pid, const char *file)
{
    char path[64];

    /* A precision of 0 prints nothing for pid 0. */
    snprintf(path, sizeof(path), "/proc/%.0d/%s", pid, file);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM)) {
        last_error = errno;
        error_count++;
    }
    return descriptor;
}

size_t proc_read(pid_t pid, const char *file, char *text, size_t size)
{
    int descriptor = open_file(pid, file);
    ssize_t length = 0;

    if (descriptor >= 0) {
        length = read(descriptor, text, size - 1);
        close(descriptor);
    }
    length = length > 0 ? length : 0;
    text[length] = '\0';
    return (size_t)length;
}

const char *proc_read_whole(pid_t pid, const char *file)
{
    static struct buffer text;
    char part[16384];
    int descriptor = open_file(pid, file);
    bool fits = true;

    text.used_bytes = 0;
    for (ssize_t length; descriptor >= 0 && (length = read(descriptor, part, sizeof(part))) > 0;)
        fits &= buffer_append(&text, part, (size_t)length) != NULL;
    if (descriptor >= 0)
        close(descriptor);
    if (fits && buffer_append(&text, "", 1) != NULL)
        return text.data;
    last_error = ENOMEM;
    return "";
}

static bool list_numbers(pid_t pid, const char *folder, struct buffer *entries)
{
    _Alignas(struct dirent64) char names[16384];
    int descriptor = open_file(pid, folder);
    ssize_t length = -1;
    bool fits = true;

    entries->used_bytes = 0;
    while (descriptor >= 0 &&
           (length = syscall(SYS_getdents64, descriptor, names, sizeof(names))) > 0) {
        for (ssize_t offset = 0; offset < length;) {
            const struct dirent64 *name = (const void *)(names + offset);
            struct proc_entry entry = {(pid_t)strtol(name->d_name, NULL, 10), name->d_ino};

            fits &= !isdigit((unsigned char)name->d_name[0]) ||
                    buffer_append(entries, &entry, sizeof(entry)) != NULL;
            offset += name->d_reclen;
        }
    }
    if (descriptor >= 0)
        close(descriptor);
    return fits && length == 0;
}

bool proc_list(struct buffer *entries)
{
    return list_numbers(0, "", entries);
}

bool proc_list_descriptors(pid_t pid, struct buffer *entries)
{
    return list_numbers(pid, "fd", entries);
}

bool proc_list_threads(pid_t pid, struct buffer *entries)
{
    return list_numbers(pid, "task", entries);
}

static pid_t second_thread(pid_t pid)
{
    static struct buffer threads;

    if (!proc_list_threads(pid, &threads) || threads.used_bytes < 2 * sizeof(struct proc_entry))
        return 0;
    return ((const struct proc_entry *)threads.data)[1].pid;
}

bool proc_read_stat(pid_t pid, struct proc_stat *stat)
{
    uint64_t fields[STAT_CODE + 1];
    char text[1024];

    proc_read(pid, "stat", text, sizeof(text));

    /* The name may itself hold spaces and parentheses. */
    char *name = strchr(text, '(');
    char *cursor = strrchr(text, ')');
    if (name == NULL || cursor == NULL || strlen(cursor) < strlen(") S "))
        return false;
    snprintf(stat->name, sizeof(stat->name), "%.*s", (int)(cursor - name - 1), name + 1);
    stat->state = cursor[2];
    cursor += strlen(") S");
    for (int field = STAT_PARENT; field <= STAT_CODE; field++)
        fields[field] = strtoull(cursor, &cursor, 10);

    stat->parent_pid = (pid_t)fields[STAT_PARENT];
    stat->start_ticks = fields[STAT_START];
    stat->fault_count = fields[STAT_MINOR_FAULTS];
    stat->is_forked = (fields[STAT_FLAGS] & FLAG_FORKED_WITHOUT_EXEC) != 0;
    stat->is_kernel = (fields[STAT_FLAGS] & FLAG_KERNEL_THREAD) != 0;
    stat->is_in_exec = fields[STAT_CODE] == 0 &&
                       (fields[STAT_FLAGS] & (FLAG_EXITING | FLAG_KERNEL_THREAD)) == 0 &&
                       (stat->state == 'R' || stat->state == 'D');
    stat->process_group = (pid_t)fields[STAT_PROCESS_GROUP];
    stat->session = (pid_t)fields[STAT_SESSION];
    stat->has_threads = fields[STAT_THREADS] > 1;
    stat->thread_id = pid;
    if (stat->state == 'Z' || stat->state == 'X')
        stat->thread_id = stat->has_threads ? second_thread(pid) : 0;
    return stat->thread_id != 0;
}

uint64_t proc_size(const char *text, const char *key)
{
    const char *line = strstr(text, key);

    return line != NULL ? strtoull(line + strlen(key), NULL, 10) * 1024 : 0;
}

/* The last number on a line. */
static uint64_t last_number(const char *text, const char *key, int base)
{
    const char *line = strstr(text, key);
    const char *tab = line != NULL ? memrchr(line, '\t', strcspn(line + 1, "\n")) : NULL;

    return tab != NULL ? strtoull(tab, NULL, base) : 0;
}

struct proc_status proc_read_status(pid_t thread_id)
{
    const char *text = proc_read_whole(thread_id, "status"); /* It lists every group of the user. */
    uint64_t file_bytes = proc_size(text, "\nRssFile:");
    uint64_t shared_bytes = proc_size(text, "\nRssShmem:");
    uint64_t all_bytes = proc_size(text, "\nVmRSS:");

    return (struct proc_status){
        .anonymous_bytes = sub_or_zero(all_bytes, file_bytes + shared_bytes),
        .shared_bytes = shared_bytes,
        .file_bytes = file_bytes,
        .code_bytes = lesser(file_bytes, proc_size(text, "\nVmExe:") + proc_size(text, "\nVmLib:")),
        .swap_bytes = proc_size(text, "\nVmSwap:"),
        .page_table_bytes = proc_size(text, "\nVmPTE:"),
        .high_water_bytes = greater(all_bytes, proc_size(text, "\nVmHWM:")),
        .is_lumped = all_bytes != 0 && strstr(text, "\nRssAnon:") == NULL,
        .is_asked_to_end = (last_number(text, "\nShdPnd:", 16) & ENDING_SIGNALS) != 0,
        .inner_pid = (pid_t)last_number(text, "\nNSpid:", 10),
    };
}

uint32_t proc_namespace(pid_t pid)
{
    char path[32];
    struct stat file;

    snprintf(path, sizeof(path), "/proc/%d/ns/pid", pid);
    return stat(path, &file) == 0 ? (uint32_t)file.st_ino : 0;
}

bool proc_shares_pids(const cgm_member *member)
{
    static uint32_t ours;

    if (ours == 0)
        ours = proc_namespace(getpid());
    return member->pid_namespace == ours || member->pid_namespace == 0;
}

static void mark_if_cut(struct proc_command *command, size_t length)
{
    if (length >= sizeof(command->text) - 1)
        memcpy(command->text + sizeof(command->text) - sizeof("..."), "...", sizeof("..."));
}

void proc_read_command(pid_t pid, struct proc_command *command)
{
    char *text = command->text;
    size_t length = proc_read(pid, "cmdline", text, sizeof(command->text));

    while (length > 0 && text[length - 1] == '\0')
        length--;
    for (size_t i = 0; i < length; i++)
        if (text[i] == '\0')
            text[i] = ' ';
    mark_if_cut(command, length);
}

void proc_join_words(char *const *words, struct proc_command *command)
{
    size_t length = 0;

    for (size_t i = 0; words[i] != NULL && length < sizeof(command->text); i++)
        length += (size_t)snprintf(command->text + length, sizeof(command->text) - length, "%s%s",
                                   i > 0 ? " " : "", words[i]);
    mark_if_cut(command, length);
}

bool proc_signal(pid_t pid, uint64_t start_ticks, int number)
{
    /* The descriptor names one process for good, so no reuse of the pid can follow the check. */
    int descriptor = (int)syscall(SYS_pidfd_open, pid, 0);
    struct proc_stat now;
    bool sent = false;

    errno = ESRCH;
    if (proc_read_stat(pid, &now) && now.start_ticks == start_ticks)
        sent = syscall(SYS_pidfd_send_signal, descriptor, number, NULL, 0) == 0 ||
               (errno != ESRCH && kill(pid, number) == 0); /* There is no pidfd. */

    int error = errno;

    if (descriptor >= 0)
        close(descriptor);
    errno = error;
    return sent;
}

const char *proc_variable(pid_t pid, const char *name)
{
    static char text[1 << 17];
    size_t length = proc_read(pid, "environ", text, sizeof(text));
    size_t name_length = strlen(name);
    struct proc_stat stat = {.is_in_exec = true};

    /* During exec there is no environment. The last read comes after we have seen it end. */
    for (int ms = 0; length == 0 && stat.is_in_exec && ms < EXEC_MS; ms++) {
        if (!proc_read_stat(pid, &stat))
            break;
        if (stat.is_in_exec)
            usleep(1000);
        length = proc_read(pid, "environ", text, sizeof(text));
    }
    for (const char *entry = text; entry < text + length; entry += strlen(entry) + 1)
        if (strncmp(entry, name, name_length) == 0 && entry[name_length] == '=')
            return entry + name_length + 1;
    return NULL;
}
