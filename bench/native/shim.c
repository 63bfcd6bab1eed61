/*
 * shim.c: preloaded into every measured process, just ahead of the allocator.
 *
 * Ends the process unless the library in BENCH_ALLOCATOR serves malloc. If that is
 * cgmalloc, moves the process to the leaf of a three-level tree with a limit.
 */
#include <cgmalloc.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Null under any other allocator. */
#pragma weak cgm_create
#pragma weak cgm_home
#pragma weak cgm_owner
#pragma weak cgm_set
#pragma weak cgm_switch

#define TREE_LEVELS 3
#define LEAF_MAX_BYTES ((uint64_t)4 << 30) /* Above any workload's peak. */

static _Noreturn void give_up(const char *subject, const char *problem)
{
    fprintf(stderr, "bench: %s %s\n", subject, problem);
    _exit(1);
}

/* RTLD_DEFAULT would find the stub of an executable that takes the function's address. */
static void require_served_by(const char *library, const char *function)
{
    Dl_info found;
    struct stat wanted;
    struct stat actual;
    void *address = dlsym(RTLD_NEXT, function);
    if (address == NULL || dladdr(address, &found) == 0 || stat(library, &wanted) != 0 ||
        stat(found.dli_fname, &actual) != 0 || wanted.st_dev != actual.st_dev ||
        wanted.st_ino != actual.st_ino)
        give_up(function, "is not served by the preloaded library");
}

static void move_to_limited_leaf(void)
{
    cgm_group leaf = cgm_home();
    for (int level = 0; level < TREE_LEVELS; level++)
        leaf = cgm_create(leaf, NULL, 0);
    if (leaf == 0 || cgm_set(leaf, CGM_MAX, LEAF_MAX_BYTES) != 0 || cgm_switch(leaf) != 0)
        give_up("the tree of groups", "could not be built");

    void *object = calloc(1, 1);
    if (cgm_owner(object) != leaf)
        give_up("the leaf", "is not charged for malloc");
    free(object);
}

__attribute__((constructor)) static void prepare_process(void)
{
    static const char *const functions[] = {"malloc", "calloc", "realloc", "free"};
    const char *library = getenv("BENCH_ALLOCATOR");
    if (library == NULL)
        give_up("BENCH_ALLOCATOR", "is not set");
    for (size_t i = 0; i < sizeof functions / sizeof functions[0]; i++)
        require_served_by(library, functions[i]);
    if (cgm_create != NULL)
        move_to_limited_leaf();
}
