/* plain_host.c: a program that is not linked with the library. */
#include <cgmalloc.h>

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define FUNCTION(library, name) ((__typeof__(name) *)(uintptr_t)dlsym(library, #name))

static pthread_barrier_t barrier;

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "not true: %s\n", what);
    _exit(EXIT_FAILURE);
}

/* ---- Loading and unloading the library ---- */

static void *use_then_outlive(void *library)
{
    cgm_group group = FUNCTION(library, cgm_create)(FUNCTION(library, cgm_home)(), NULL, 0);

    require(FUNCTION(library, cgm_set)(group, CGM_MAX, 4096) == 0, "a budget can be set");

    void *object = FUNCTION(library, cgm_malloc)(group, 4096);

    require(object != NULL, "the budget can be used");
    require(FUNCTION(library, cgm_malloc)(group, 1) == NULL, "the budget holds");
    FUNCTION(library, cgm_free)(object);

    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return NULL;
}

static void load_use_and_unload(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    pthread_t thread;

    require(library != NULL, "the library loads");
    require(FUNCTION(library, cgm_is_malloc)() == 0, "malloc is still glibc's");
    pthread_barrier_init(&barrier, NULL, 2);
    require(pthread_create(&thread, NULL, use_then_outlive, library) == 0, "a thread starts");

    pthread_barrier_wait(&barrier);
    require(dlclose(library) == 0, "dlclose succeeds");
    pthread_barrier_wait(&barrier);
    pthread_join(thread, NULL);
}

/* ---- Describing this process ---- */

static void print_lines(const char *path, const char *prefix)
{
    FILE *file = fopen(path, "r");

    for (char line[512]; file != NULL && fgets(line, sizeof(line), file) != NULL;) {
        if (strncmp(line, prefix, strlen(prefix)) == 0)
            fputs(line, stderr);
    }
    if (file != NULL)
        fclose(file);
}

static void print_descriptors(void)
{
    DIR *directory = opendir("/proc/self/fd");

    require(directory != NULL, "descriptors can be listed");
    for (const struct dirent *entry; (entry = readdir(directory)) != NULL;)
        fprintf(stderr, "descriptor %s\n", entry->d_name);
    closedir(directory);
}

static void allocate_heavily(void)
{
    static void *objects[20000];
    const size_t count = sizeof(objects) / sizeof(objects[0]);

    for (size_t i = 0; i < count; i++)
        objects[i] = malloc(i % 5000 == 0 ? (size_t)20 << 20 : (size_t)8 << i % 13);
    for (size_t i = 0; i < count; i++)
        free(objects[i]);
}

/* Prints all that a library could have changed for the whole process and its children. */
static void describe(bool expects_library)
{
    static const char *const labels[] = {"Umask",  "Threads",     "SigBlk",      "SigIgn",
                                         "SigCgt", "NoNewPrivs",  "Seccomp",     "VmLck",
                                         "Cap",    "THP_enabled", "Cpus_allowed"};

    require((dlsym(RTLD_DEFAULT, "cgm_home") != NULL) == expects_library,
            "the preload is as asked");
    allocate_heavily();

    for (size_t i = 0; i < sizeof(labels) / sizeof(labels[0]); i++)
        print_lines("/proc/self/status", labels[i]);
    print_lines("/proc/self/limits", "");
    print_lines("/proc/self/personality", "");
    print_lines("/proc/self/coredump_filter", "");
    print_lines("/proc/self/oom_score_adj", "");
    print_lines("/proc/self/timerslack_ns", "");
    print_descriptors();
    fprintf(stderr, "dumpable %d\n", prctl(PR_GET_DUMPABLE));

    /* Changes nothing, but like a new user namespace, needs the process to have one thread. */
    fprintf(stderr, "unshare %d\n", unshare(CLONE_THREAD) == 0 ? 0 : errno);
}

int main(int argc, char **argv)
{
    require(argc == 3, "the arguments are 'unload LIBRARY' or 'describe plain|preloaded'");
    if (strcmp(argv[1], "unload") == 0)
        load_use_and_unload(argv[2]);
    else
        describe(strcmp(argv[2], "preloaded") == 0);
    return EXIT_SUCCESS;
}
