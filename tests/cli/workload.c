/*
 * workload.c: uses memory as its arguments say, one step after another. N is in MiB.
 *
 *   malloc N    allocates and touches up to N; prints "got N" or "refused N"
 *   map N       maps and touches private memory; also map-shared and map-noreserve
 *   charge N    calls cgm_charge
 *   fork N      makes N children that sleep until this process ends
 *   vfork       makes a child that borrows our memory until a line of input
 *   say WORD    prints WORD
 *   wait        waits for a line, or the end, of input
 *   exec ...    runs the remaining words as a command
 *   bare ...    the same, without huge pages, kcmp or pidfds
 */
#include <cgmalloc.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Present only when the library is preloaded. */
#pragma weak cgm_charge
#pragma weak cgm_home

#define MIB ((size_t)1 << 20)

static void check(int succeeded, const char *what)
{
    if (!succeeded) {
        perror(what);
        exit(99);
    }
}

static void allocate(size_t mebibytes)
{
    static void *blocks;
    size_t count = 0;

    for (void **block; count < mebibytes && (block = malloc(MIB)) != NULL; count++) {
        memset(block, 1, MIB);
        *block = blocks;
        blocks = block;
    }
    printf("%s %zu\n", count == mebibytes ? "got" : "refused", count);
}

static void map(size_t mebibytes, int flags)
{
    void *memory =
        mmap(NULL, mebibytes * MIB, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);

    check(memory != MAP_FAILED, "mmap");
    memset(memory, 1, mebibytes * MIB);
}

static void fork_sleepers(size_t count)
{
    pid_t parent = getpid();

    for (size_t i = 0; i < count; i++) {
        pid_t pid = fork();
        check(pid >= 0, "fork");
        if (pid == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            while (getppid() == parent)
                pause();
            _exit(0);
        }
    }
}

static int wait_for_line(void *unused)
{
    char byte = 0;

    (void)unused;
    while (read(STDIN_FILENO, &byte, 1) == 1 && byte != '\n') {
    }
    return 0;
}

static void lend_memory(void)
{
    static _Alignas(16) char stack[65536];

    check(clone(wait_for_line, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, NULL) > 0,
          "clone");
}

static void execute_on_bare_kernel(char **command)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_kcmp, 5, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pidfd_send_signal, 4, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_madvise, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MADV_HUGEPAGE, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MADV_NOHUGEPAGE, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof(filter) / sizeof(filter[0]), filter};

    check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0, "no_new_privs");
    check(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0, "seccomp");
    check(execvp(command[0], command) == 0, command[0]);
}

static void perform(const char *step, const char *operand)
{
    size_t number = strtoul(operand, NULL, 10);

    if (strcmp(step, "malloc") == 0)
        allocate(number);
    else if (strcmp(step, "map") == 0)
        map(number, MAP_PRIVATE);
    else if (strcmp(step, "map-shared") == 0)
        map(number, MAP_SHARED);
    else if (strcmp(step, "map-noreserve") == 0)
        map(number, MAP_PRIVATE | MAP_NORESERVE);
    else if (strcmp(step, "charge") == 0)
        check(cgm_charge(cgm_home(), number * MIB) == 0, "cgm_charge");
    else if (strcmp(step, "fork") == 0)
        fork_sleepers(number);
    else if (strcmp(step, "say") == 0)
        puts(operand);
    else
        check(0, step);
}

int main(int argc, char **argv)
{
    static char output_buffer[256];

    setvbuf(stdout, output_buffer, _IOLBF, sizeof(output_buffer));
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "wait") == 0) {
            wait_for_line(NULL);
        } else if (strcmp(argv[i], "vfork") == 0) {
            lend_memory();
        } else {
            check(i + 1 < argc, argv[i]);
            if (strcmp(argv[i], "bare") == 0)
                execute_on_bare_kernel(argv + i + 1);
            if (strcmp(argv[i], "exec") == 0)
                check(execvp(argv[i + 1], argv + i + 1) == 0, argv[i + 1]);
            perform(argv[i], argv[i + 1]);
            i++;
        }
    }
    return 0;
}
