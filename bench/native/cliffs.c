/*
 * cliffs.c: ordinary uses whose accounting could cost far more than a plain malloc's.
 *
 * The shim has put the process in a limited leaf; tenants are made below it.
 */
#include "bench/native/groups.h"

#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void time_pairs(size_t steps, size_t size_bytes)
{
    double start_seconds = now_seconds();
    for (size_t step = 0; step < steps; step++)
        free(checked(malloc(size_bytes)));
    report_run(start_seconds, steps);
}

static void time_refusals(size_t steps, cgm_group group)
{
    double start_seconds = now_seconds();
    for (size_t step = 0; step < steps; step++) {
        free(checked(cgm_malloc(group, 64)));
        require(cgm_malloc(group, 2 * TENANT_MAX_BYTES) == NULL, "the refusal");
    }
    report_run(start_seconds, steps);
}

/* ---- Past max ---- */

static void pairs(const size_t *arguments)
{
    enter(make_tenant(0, 16 * MIB));
    time_pairs(arguments[0], arguments[1]);
}

static void pairs_past_max(size_t steps, cgm_at_max policy)
{
    cgm_group tenant = make_tenant(0, MIB);
    require(cgm_charge(tenant, MIB) == 0, "cgm_charge");
    require(cgm_set(tenant, CGM_AT_MAX, policy) == 0, "cgm_set");
    enter(tenant);
    time_pairs(steps, 64);
}

static void counted_pairs(const size_t *steps)
{
    pairs_past_max(*steps, CGM_AT_MAX_COUNT);
}

static void overdrawn_pairs(const size_t *steps)
{
    pairs_past_max(*steps, CGM_AT_MAX_OVERDRAW);
}

static void nofail_pairs(const size_t *steps)
{
    cgm_enter_nofail();
    pairs_past_max(*steps, CGM_AT_MAX_REFUSE);
}

/* ---- Beside idle threads ---- */

struct errand {
    cgm_group *tenants;
    size_t tenant_count;
    size_t round_count;
    size_t burst_count; /* At most 64. */
    size_t size_bytes;
    sem_t done;
};

static void *work_then_idle(void *argument)
{
    struct errand *errand = argument;
    void *burst[64];
    for (size_t turn = 0; turn < errand->round_count * errand->tenant_count; turn++) {
        cgm_group tenant = errand->tenants[turn % errand->tenant_count];
        for (size_t i = 0; i < errand->burst_count; i++)
            burst[i] = checked(cgm_malloc(tenant, errand->size_bytes));
        for (size_t i = 0; i < errand->burst_count; i++)
            free(burst[i]);
    }
    sem_post(&errand->done);
    pause();
    return NULL;
}

static void leave_idle_threads(size_t count, struct errand *errand)
{
    sem_init(&errand->done, 0, 0);
    for (size_t i = 0; i < count; i++) {
        start_thread(work_then_idle, errand);
        sem_wait(&errand->done);
    }
}

static void pairs_beside_idlers(const size_t *arguments)
{
    cgm_group tenant = make_tenant(0, 16 * MIB);
    leave_idle_threads(arguments[2], &(struct errand){&tenant, 1, 4, 64, .size_bytes = 4 * KIB});
    enter(tenant);
    time_pairs(arguments[0], arguments[1]);
}

static void leave_idle_pool(size_t thread_count, cgm_group *tenants, size_t tenant_count)
{
    leave_idle_threads(thread_count,
                       &(struct errand){tenants, tenant_count, 2, 1, .size_bytes = 64});
}

static void refusals_beside_pool(const size_t *arguments)
{
    leave_idle_pool(arguments[2], make_tenants(arguments[3]), arguments[3]);
    cgm_group user = make_tenant(arguments[3], TENANT_MAX_BYTES);
    for (size_t level = 1; level < arguments[1]; level++)
        user = cgm_create(user, NULL, 0);
    time_refusals(arguments[0], user);
}

static void pool_memory(const size_t *arguments)
{
    cgm_group *tenants = make_tenants(arguments[1]);
    double before_bytes = resident_bytes();
    leave_idle_pool(arguments[0], tenants, arguments[1]);
    report("resident_mib", (resident_bytes() - before_bytes) / (double)MIB);
    report("current_mib", figure(cgm_self(), CGM_CURRENT) / (double)MIB);
}

/* ---- Among processes, on the ledger that the environment names ---- */

/* It holds an object of `group`, or of a new group if that is 0. */
static pid_t start_sleeper(cgm_group group)
{
    int ready[2];
    require(pipe(ready) == 0, "pipe");
    pid_t child = fork();
    require(child >= 0, "fork");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        checked(cgm_malloc(group != 0 ? group : cgm_create(cgm_self(), NULL, 0), 64));
        close(ready[1]);
        pause();
        _exit(0);
    }
    close(ready[1]);
    require(read(ready[0], &(char){0}, 1) == 0, "read");
    close(ready[0]);
    return child;
}

static void stop_sleepers(const pid_t *children, size_t count)
{
    for (size_t i = 0; i < count; i++)
        kill(children[i], SIGKILL);
    for (size_t i = 0; i < count; i++)
        waitpid(children[i], NULL, 0);
}

/* The oldest are replaced, as on a ledger that has been in use. The kernel finds old locks first.
 */
static pid_t *start_sleepers(size_t count, cgm_group group)
{
    size_t replaced_count = count < 32 ? count : 32;
    pid_t *children = map_table(count, sizeof *children);
    require(cgm_ledger_path() != NULL, "joining a shared ledger");
    for (size_t i = 0; i < count; i++)
        children[i] = start_sleeper(group);
    stop_sleepers(children, replaced_count);
    figure(cgm_self(), CGM_CURRENT);
    for (size_t i = 0; i < replaced_count; i++)
        children[i] = start_sleeper(group);
    return children;
}

static void refusals_among(const size_t *arguments)
{
    cgm_group tenant = make_tenant(0, TENANT_MAX_BYTES);
    pid_t *children = start_sleepers(arguments[1] - 1, tenant);
    time_refusals(arguments[0], tenant);
    stop_sleepers(children, arguments[1] - 1);
}

static void reads_among(const size_t *arguments)
{
    cgm_group tenant = make_tenant(0, TENANT_MAX_BYTES);
    pid_t *children = start_sleepers(arguments[1] - 1, tenant);
    double start_seconds = now_seconds();
    for (size_t step = 0; step < arguments[0]; step++)
        figure(tenant, CGM_CURRENT);
    report_run(start_seconds, arguments[0]);
    stop_sleepers(children, arguments[1] - 1);
}

/* A step is one job in one listing. BENCH_COMMAND names cgmalloc. */
static void listings(const size_t *arguments)
{
    pid_t *children = start_sleepers(arguments[1], 0);
    char *words[] = {getenv("BENCH_COMMAND"), "ls", "--ledger", getenv("CGMALLOC_LEDGER"), NULL};
    posix_spawn_file_actions_t actions;
    require(words[0] != NULL, "reading BENCH_COMMAND");
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);

    double start_seconds = now_seconds();
    for (size_t listed = 0; listed < arguments[0]; listed += arguments[1]) {
        pid_t lister;
        int status;
        require(posix_spawn(&lister, words[0], &actions, NULL, words, (char *[]){NULL}) == 0 &&
                    waitpid(lister, &status, 0) == lister && status == 0,
                "cgmalloc ls");
    }
    report_run(start_seconds, arguments[0]);
    stop_sleepers(children, arguments[1]);
}

/* Each step is two commits, and the processes share the steps. */
static void commits(const size_t *arguments)
{
    double start_seconds = now_seconds();
    for (size_t i = 0; i < arguments[1]; i++) {
        pid_t child = fork();
        require(child >= 0, "fork");
        if (child != 0)
            continue;
        cgm_group tenant = make_tenant(i, TENANT_MAX_BYTES);
        for (size_t step = 0; step < arguments[0] / arguments[1]; step++)
            require(cgm_charge(tenant, 1) == 0 && cgm_uncharge(tenant, 1) == 0, "cgm_charge");
        _exit(0);
    }
    for (int status; wait(&status) > 0;)
        require(status == 0, "a child");
    report_run(start_seconds, arguments[0]);
}

int main(int argc, char **argv)
{
    static const struct command commands[] = {
        {"pairs", 2, pairs},                               /* STEPS BYTES */
        {"counted-pairs", 1, counted_pairs},               /* STEPS */
        {"overdrawn-pairs", 1, overdrawn_pairs},           /* STEPS */
        {"nofail-pairs", 1, nofail_pairs},                 /* STEPS */
        {"pairs-beside-idlers", 3, pairs_beside_idlers},   /* STEPS BYTES THREADS */
        {"refusals-beside-pool", 4, refusals_beside_pool}, /* STEPS LEVELS THREADS TENANTS */
        {"pool-memory", 2, pool_memory},                   /* THREADS TENANTS */
        {"refusals-among", 2, refusals_among},             /* STEPS PROCESSES */
        {"reads-among", 2, reads_among},                   /* STEPS PROCESSES */
        {"listings", 2, listings},                         /* STEPS JOBS */
        {"commits", 2, commits},                           /* STEPS PROCESSES */
    };
    return run_command(commands, COUNT_OF(commands), argc, argv);
}
