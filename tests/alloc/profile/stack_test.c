/* The stacks in the sample file, against those that libgcc's own walk gives. */
#include "tests/support/test.h"

#include "alloc/profile/sample_file.h"
#include "alloc/profile/unwind.h"
#include "base/host.h"

#include <alloca.h>
#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>
#include <unwind.h>

typedef void action_fn(void);

static char folder[] = "/tmp/cgm-stack-XXXXXX";
static unsigned slow_walks;
static void *volatile sink;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names for --wrap. */
_Unwind_Reason_Code __real__Unwind_Backtrace(_Unwind_Trace_Fn trace, void *argument);

_Unwind_Reason_Code __wrap__Unwind_Backtrace(_Unwind_Trace_Fn trace, void *argument)
{
    slow_walks++;
    return __real__Unwind_Backtrace(trace, argument);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* Only one object is live at a time. */
static const struct profile_site *live_site(void)
{
    for (uint32_t at = sizeof(*sample_file); at < sample_file->used_bytes;) {
        const struct profile_site *site = record_at(at);

        if (site->record.kind == PROFILE_SITE && site->live.bytes != 0)
            return site;
        at += site->record.bytes;
    }
    return NULL;
}

static uint64_t in_file(uint64_t address)
{
    struct host_module module;

    return host_find_module(address, &module) ? address - module.bias : 0;
}

NOINLINE static void allocate_and_compare(void)
{
    uint64_t expected[PROFILE_FRAMES_MAX];
    uint32_t count =
        unwind_whole_stack(expected, ARRAY_COUNT(expected), __builtin_return_address(0));

    slow_walks = 0;

    void *object = cgm_alloc(100, 0, 0);
    const struct profile_site *site = live_site();
    uint32_t inner = 1; /* This function's frame, and in some builds the library's. */

    assert_non_null(site);
    while (inner < 4 && profile_frame_address(site->frames[inner]) != in_file(expected[0]))
        inner++;
    assert_int_equal(site->frame_count, min_u64(inner + count, PROFILE_FRAMES_MAX));
    for (uint32_t i = inner; i < site->frame_count; i++)
        assert_int_equal(profile_frame_address(site->frames[i]), in_file(expected[i - inner]));
    cgm_free(object);
}

/* These frames differ in size from call to call, and those between leave the frame pointer alone.
 */
static void descend(unsigned depth, size_t bytes);

NOINLINE static void with_alloca(unsigned depth, size_t bytes)
{
    sink = alloca(bytes);
    descend(depth, bytes + 48);
    sink = NULL;
}

NOINLINE static void with_large_frame(unsigned depth, size_t bytes)
{
    char buffer[70000];

    sink = buffer;
    descend(depth, bytes);
    sink = NULL;
}

NOINLINE static void descend(unsigned depth, size_t bytes)
{
    if (depth == 0)
        allocate_and_compare();
    else
        (depth % 5 == 3 ? with_large_frame : with_alloca)(depth - 1, bytes);
    sink = NULL;
}

static void *descend_to_each_depth(void *unused)
{
    for (unsigned depth = 0; depth < 40; depth++) {
        descend(depth, 16 + 100 * (size_t)depth);
        assert_int_equal(slow_walks, 0);
    }
    return unused;
}

static void plain_frames_need_no_slow_walk_in_any_thread(void **state)
{
    (void)state;
    descend_to_each_depth(NULL);
    test_thread_join(test_thread_start(descend_to_each_depth, NULL));
}

static void on_signal(int number)
{
    descend(2, (size_t)number);
}

static void a_stack_goes_on_beyond_a_signals_frame(void **state)
{
    (void)state;
    for (int round = 0; round < 2; round++) {
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
        raise(SIGUSR1);
    }
}

/* The x86-64 compilers describe this frame by an expression, or from a third register. */
NOINLINE static void with_realigned_frame(size_t bytes)
{
    _Alignas(256) char buffer[256];

    sink = buffer;
    sink = alloca(bytes);
    descend(2, bytes);
    sink = NULL;
}

static void a_stack_goes_on_beyond_a_realigned_frame(void **state)
{
    (void)state;
    for (size_t bytes = 16; bytes < 1000; bytes *= 3)
        with_realigned_frame(bytes);
}

/* Loads two builds in turn, by one name. */
static void call_through(const char *first, const char *second)
{
    char path[sizeof(folder) + 16];

    snprintf(path, sizeof(path), "%s/plugin.so", folder);
    for (size_t i = 0; i < 4; i++) {
        assert_ok(symlink(i % 2 == 0 ? first : second, path));

        void *plugin = dlopen(path, RTLD_NOW);

        assert_non_null(plugin);
        ((void (*)(action_fn *))dlsym(plugin, "call"))(allocate_and_compare);
        assert_int_equal(slow_walks, 0);
        assert_ok(dlclose(plugin));
        assert_ok(unlink(path));
    }
}

static void a_rebuilt_plugin_does_not_inherit_the_rules_of_the_last(void **state)
{
    (void)state;
    call_through(PLUGIN_OLD, PLUGIN_NEW);
    call_through(PLUGIN_OLD_WITHOUT_ID, PLUGIN_NEW_WITHOUT_ID);
}

/* As a JIT's code does, or a coroutine's first frame. */
static void code_without_tables_ends_a_stack_with_no_slow_walk(void **state)
{
    (void)state;
    call_through(PLUGIN_WITHOUT_TABLES, PLUGIN_OLD);
}

#if __GLIBC_PREREQ(2, 35)

/* The loader's record of the plugin's namespace. */
static struct r_debug_extended *namespace_of(const struct link_map *map)
{
    struct r_debug_extended *space = NULL;

    for (const Elf64_Dyn *entry = _DYNAMIC; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_DEBUG)
            space = (void *)entry->d_un.d_ptr;
    }
    while (map->l_prev != NULL)
        map = map->l_prev;
    while (space != NULL && space->base.r_map != map)
        space = space->r_next;
    assert_non_null(space);
    return space;
}

static void allocate(void)
{
    sink = cgm_alloc(100, 0, 0);
}

/* This stages the middle of a dlclose: the loader still has the plugin, but its header is gone. */
static void no_library_is_read_while_one_is_being_unloaded(void **state)
{
    void *plugins[] = {dlopen(PLUGIN_OLD, RTLD_NOW), dlmopen(LM_ID_NEWLM, PLUGIN_NEW, RTLD_NOW)};

    (void)state;
    for (size_t i = 0; i < ARRAY_COUNT(plugins); i++) {
        const struct link_map *map = plugins[i];

        assert_non_null(map);

        void (*call)(action_fn *) = (void (*)(action_fn *))dlsym(plugins[i], "call");
        struct r_debug_extended *space = namespace_of(map);
        char *header = (char *)map->l_addr;

        space->base.r_state = RT_DELETE;
        assert_ok(mprotect(header, 1, PROT_NONE));
        call(allocate);
        assert_ok(mprotect(header, 1, PROT_READ));
        space->base.r_state = RT_CONSISTENT;

        const struct profile_site *site = live_site();

        assert_non_null(site);
        assert_int_equal(site->frames[site->frame_count - 1], PROFILE_FRAME_LEFT_OUT);
        cgm_free(sink);
        call(allocate_and_compare);
        assert_ok(dlclose(plugins[i]));
    }
}

#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plain_frames_need_no_slow_walk_in_any_thread),
        cmocka_unit_test(a_stack_goes_on_beyond_a_signals_frame),
        cmocka_unit_test(a_stack_goes_on_beyond_a_realigned_frame),
        cmocka_unit_test(a_rebuilt_plugin_does_not_inherit_the_rules_of_the_last),
        cmocka_unit_test(code_without_tables_ends_a_stack_with_no_slow_walk),
#if __GLIBC_PREREQ(2, 35)
        cmocka_unit_test(no_library_is_read_while_one_is_being_unloaded),
#endif
    };
    char pattern[sizeof(folder) + 2];
    glob_t files;

    test_require(mkdtemp(folder) != NULL && cgm_profile_start(folder, 1) == 0);
    snprintf(pattern, sizeof(pattern), "%s/*", folder);
    test_require(glob(pattern, 0, NULL, &files) == 0 && unlink(files.gl_pathv[0]) == 0);
    globfree(&files);

    int failures = cmocka_run_group_tests(tests, NULL, NULL);

    rmdir(folder);
    return failures;
}
