/* early_host.c: a program that allocates before every constructor and after every destructor. */
#include <cgmalloc.h>

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define HANG_TIMEOUT_S 10

extern void *dependency_object;
extern int dependency_call_count;

static void *early_object;
static bool was_refused_early;

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "not true: %s\n", what);
    _exit(EXIT_FAILURE);
}

static void before_constructors(int argc, char **argv, char **environment)
{
    (void)environment;
    if (argc != 2 || strcmp(argv[1], "preinit") != 0)
        return;
    early_object = calloc(1, 100);

    void *excess = malloc(32 << 20);

    was_refused_early = excess == NULL;
    free(excess);
}

__attribute__((used, section(".preinit_array"))) static void (*const preinit)(
    int, char **, char **) = before_constructors;

__attribute__((destructor(101))) static void on_unload(void)
{
    free(early_object);
    early_object = malloc(100);
    require(cgm_owner(early_object) == cgm_home(), "a late object is ours");
}

static void *do_nothing(void *unused)
{
    return unused;
}

static void fork_once(void)
{
    int status = -1;
    pthread_t thread;

    /* Until a second thread starts, no lock is really taken. */
    require(pthread_create(&thread, NULL, do_nothing, NULL) == 0, "a thread starts");
    pthread_join(thread, NULL);

    pid_t pid = fork();

    if (pid == 0)
        _exit(dependency_call_count == 2 ? EXIT_SUCCESS : EXIT_FAILURE);
    require(waitpid(pid, &status, 0) == pid && status == 0, "the child's handler ran");
    require(dependency_call_count == 2, "the parent's handlers ran");
}

/* Needs CGMALLOC_MAX=16M. The argument is "preinit", to allocate there too, or "constructor". */
int main(int argc, char **argv)
{
    alarm(HANG_TIMEOUT_S);
    require(argc == 2, "there is one argument");
    require(cgm_owner(dependency_object) == cgm_home(), "a constructor's object is ours");
    if (strcmp(argv[1], "preinit") == 0) {
        require(cgm_owner(early_object) == cgm_home(), "the first object is ours");
        require(was_refused_early, "the budget held before any constructor");
    }
    fork_once();
    return EXIT_SUCCESS;
}
