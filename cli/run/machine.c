#include "cli/run/machine.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define SHORT_TURN_NS 500000 /* About one sample. */

static uint64_t clock_us(clockid_t clock)
{
    struct timespec now = {0};

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

uint64_t machine_now_ms(void)
{
    return clock_us(CLOCK_MONOTONIC) / 1000;
}

uint64_t machine_own_cpu_us(void)
{
    return clock_us(CLOCK_THREAD_CPUTIME_ID);
}

struct timespec machine_span(long delay_ms)
{
    return (struct timespec){delay_ms / 1000, delay_ms % 1000 * 1000000};
}

void machine_sleep_ms(long delay_ms)
{
    struct timespec delay = machine_span(delay_ms);

    nanosleep(&delay, NULL);
}

/* Linux 6.12 and later take a task's runtime as the length of its turns. */
void machine_ask_for_short_turns(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } terms = {0};

    /* systemd's filters often kill for this call. */
    if (prctl(PR_GET_SECCOMP) != 0 ||
        syscall(SYS_sched_getattr, 0, &terms, sizeof(terms), 0) != 0 || terms.policy != SCHED_OTHER)
        return;
    terms.runtime_ns = SHORT_TURN_NS;
    syscall(SYS_sched_setattr, 0, &terms, 0);
}

size_t machine_processor_count(void)
{
    static size_t count;
    cpu_set_t allowed;

    if (count == 0)
        count = sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? (size_t)CPU_COUNT(&allowed)
                                                                     : CPU_SETSIZE;
    return count;
}

uint64_t machine_page_bytes(void)
{
    return (uint64_t)sysconf(_SC_PAGESIZE);
}

uint64_t machine_shared_bytes(void)
{
    struct sysinfo machine = {0};

    sysinfo(&machine);
    return (uint64_t)machine.sharedram * machine.mem_unit;
}

uint64_t machine_merged_bytes(void)
{
    char text[24] = "";
    int descriptor = open("/sys/kernel/mm/ksm/pages_sharing", O_RDONLY | O_CLOEXEC);

    if (descriptor < 0)
        return 0;

    ssize_t length = read(descriptor, text, sizeof(text) - 1);

    close(descriptor);
    return length > 0 ? strtoull(text, NULL, 10) * machine_page_bytes() : 0;
}
