#include "tests/faults/workload.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

struct start {
    workload_tour *tour;
    const char *ledger_folder; /* NULL for a private ledger. */
};

static struct workload_result *result; /* Shared with the parent. */

bool workload_succeeded(bool is_success)
{
    if (is_success)
        return true;
    test_require(kernel_record->fault_count > 0);
    test_require(errno == ENOMEM || (errno == ENOSPC && cgm_ledger_path() != NULL));
    test_require(errno != ENOMEM || cgm_last_refusal(NULL) == CGM_REFUSED_BY_OS);
    result->refusal_count++;

    /* Leaves another reason behind, so that the next refusal must give its own. */
    test_require(malloc(PTRDIFF_MAX) == NULL);
    return false;
}

/* Fork cannot be made to fail from a handler, so a child that cannot join ends instead. */
void workload_fork(void (*in_child)(void))
{
    int status = 0;
    pid_t pid = fork();

    test_require(pid >= 0);
    if (pid == 0) {
        in_child();
        _exit(0);
    }
    test_require(waitpid(pid, &status, 0) == pid && WIFEXITED(status));
    test_require(WEXITSTATUS(status) == 0 ||
                 (WEXITSTATUS(status) == STATUS_CANNOT_RUN && cgm_ledger_path() != NULL &&
                  kernel_record->fault_count > 0));

    /* Reaps the child, if the kernel lets it. */
    test_require(cgm_find(cgm_home(), ".") == cgm_home());
}

static void start_and_tour(void *arg)
{
    const struct start *start = arg;

    /* A percentage reads the cgroup files, and a relative path asks for the directory. */
    if (start->ledger_folder != NULL) {
        test_require(chdir(start->ledger_folder) == 0);
        setenv("CGMALLOC_LEDGER", "ledger", 1);
        setenv("CGMALLOC_MAX", "100%", 1);
    }
    test_require(cgm_home() != 0);
    result->has_started = true;
    start->tour();
}

struct workload_result workload_run(workload_tour *tour, struct kernel_manner manner,
                                    enum ledger_kind kind)
{
    char folder[] = P_tmpdir "/cgmalloc-faults-XXXXXX";
    char path[sizeof(folder) + sizeof("/ledger")];

    if (result == NULL)
        result =
            mmap(NULL, sizeof(*result), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    test_require(result != MAP_FAILED && mkdtemp(folder) != NULL);
    *result = (struct workload_result){0};
    kernel_run(&result->child, manner, start_and_tour,
               &(struct start){tour, kind == LEDGER_SHARED ? folder : NULL});

    snprintf(path, sizeof(path), "%s/ledger", folder);
    unlink(path);
    test_require(rmdir(folder) == 0);
    return *result;
}

bool ended_with_one_line(const struct test_child *child)
{
    const char *line_end = strchr(child->errors, '\n');

    return child->exit_status == STATUS_CANNOT_RUN &&
           strncmp(child->errors, "cgmalloc: ", strlen("cgmalloc: ")) == 0 && line_end != NULL &&
           line_end[1] == '\0';
}
