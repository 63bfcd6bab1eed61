/*
 * confined.c: a program that gives things up, as servers and sandboxes do. Its steps are:
 *
 *   filter ACTION  forbids all that this program and glibc do not need: kill, trap or errno
 *   closed ACTION  the same, and no file may be opened at all
 *   unseen ACTION  as closed, without the C library's prctl
 *   user N         becomes that user
 *   unlink         deletes the ledger
 *   descriptors    leaves no descriptor free
 *   space N        limits its address space to N MiB
 *   tenant         makes a group with a budget of 4 MiB, which holds an object
 *   enter          enters that group
 *   use-tenant     frees that object, fills the group, and prints how many MiB it took
 *   child          forks; the parent passes the child's status on
 *   hold N         allocates and touches N MiB, and prints "held"
 *   wait           waits for the end of input
 *   exec ...       runs the remaining words as a command
 */
#include <cgmalloc.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Present only when the library is preloaded. */
#pragma weak cgm_create
#pragma weak cgm_enter
#pragma weak cgm_home
#pragma weak cgm_leave
#pragma weak cgm_set

#define MIB ((size_t)1 << 20)
#define OBJECT_BYTES 1000

static cgm_group tenant;
static void *tenants_object;
static void *volatile last_object;

static void check(int succeeded, const char *what)
{
    if (!succeeded) {
        fprintf(stderr, "%s: %s\n", what, strerror(errno));
        _exit(99);
    }
}

static void filter(const char *action, int is_closed, int is_unseen)
{
    static const unsigned allowed[] = {
#ifdef __x86_64__
        SYS_access,    SYS_arch_prctl,
#endif
        SYS_brk,       SYS_clone,      SYS_close,          SYS_execve,          SYS_exit_group,
        SYS_faccessat, SYS_fstat,      SYS_futex,          SYS_getrandom,       SYS_mmap,
        SYS_mprotect,  SYS_munmap,     SYS_newfstatat,     SYS_pread64,         SYS_prlimit64,
        SYS_read,      SYS_rseq,       SYS_rt_sigprocmask, SYS_set_robust_list, SYS_set_tid_address,
        SYS_wait4,     SYS_write};
    unsigned refusal = strcmp(action, "kill") == 0   ? SECCOMP_RET_KILL_PROCESS
                       : strcmp(action, "trap") == 0 ? SECCOMP_RET_TRAP
                                                     : SECCOMP_RET_ERRNO | ENOSYS;
    struct sock_filter code[64];
    struct sock_filter *at = code;

    *at++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0);
    for (size_t i = 0; i < sizeof(allowed) / sizeof(allowed[0]); i++) {
        *at++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, allowed[i], 0, 1);
        *at++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    }
    if (is_closed) { /* Only a process under a supervisor does without this. */
        *at++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_madvise, 0, 1);
        *at++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    }
    /* Files may be opened, but only for reading. */
    *at++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3);
    *at++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                                         offsetof(struct seccomp_data, args[2]));
    *at++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_ACCMODE, 1, 0);
    *at++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, is_closed ? refusal : SECCOMP_RET_ALLOW);
    *at++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, refusal);

    /* As libseccomp does it. */
    struct sock_fprog program = {(unsigned short)(at - code), code};
    check((is_unseen ? syscall(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
                     : prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) == 0,
          "prctl");
    check(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) == 0, "seccomp");
}

static void limit(int resource, rlim_t value)
{
    check(setrlimit(resource, &(struct rlimit){value, value}) == 0, "setrlimit");
}

static size_t hold(size_t bytes)
{
    size_t held = 0;

    for (; held < bytes && (last_object = malloc(OBJECT_BYTES)) != NULL; held += OBJECT_BYTES)
        memset(last_object, 1, OBJECT_BYTES);
    return held;
}

static void make_tenant(void)
{
    tenant = cgm_create(cgm_home(), "tenant", 0);
    check(cgm_set(tenant, CGM_MAX, 4 * MIB) == 0, "cgm_set");

    cgm_scope scope = cgm_enter(tenant);
    tenants_object = malloc(MIB);
    cgm_leave(scope);
}

static void use_tenant(void)
{
    cgm_scope scope = cgm_enter(tenant);

    check(scope != 0, "cgm_enter");
    free(tenants_object);
    size_t held = hold(64 * MIB);
    cgm_leave(scope);
    printf("%zu\n", (held + MIB / 2) / MIB);
}

static void go_on_in_child(void)
{
    int status = 0;
    pid_t pid = fork();

    check(pid >= 0, "fork");
    if (pid == 0)
        return;
    check(waitpid(pid, &status, 0) == pid, "waitpid");
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IONBF, 0);
    for (char **word = argv + 1; word < argv + argc; word++) {
        if (strcmp(*word, "filter") == 0)
            filter(*++word, 0, 0);
        else if (strcmp(*word, "closed") == 0)
            filter(*++word, 1, 0);
        else if (strcmp(*word, "unseen") == 0)
            filter(*++word, 1, 1);
        else if (strcmp(*word, "user") == 0)
            check(setuid((uid_t)strtoul(*++word, NULL, 10)) == 0, "setuid");
        else if (strcmp(*word, "unlink") == 0)
            check(remove("ledger") == 0, "remove");
        else if (strcmp(*word, "descriptors") == 0)
            limit(RLIMIT_NOFILE, 3);
        else if (strcmp(*word, "space") == 0)
            limit(RLIMIT_AS, strtoul(*++word, NULL, 10) * MIB);
        else if (strcmp(*word, "tenant") == 0)
            make_tenant();
        else if (strcmp(*word, "enter") == 0)
            check(cgm_enter(tenant) != 0, "cgm_enter");
        else if (strcmp(*word, "use-tenant") == 0)
            use_tenant();
        else if (strcmp(*word, "child") == 0)
            go_on_in_child();
        else if (strcmp(*word, "hold") == 0)
            check(hold(strtoul(*++word, NULL, 10) * MIB) > 0 && last_object && puts("held"),
                  "hold");
        else if (strcmp(*word, "wait") == 0)
            check(getchar() == EOF, "wait");
        else
            check(strcmp(*word, "exec") == 0 && execvp(word[1], word + 1) == 0, *word);
    }
    return 0;
}
