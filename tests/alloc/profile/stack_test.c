/* The stacks in the sample file, against those that libgcc's own walk gives. */
#include "tests/support/test.h"

#include "alloc/profile/sample_file.h"
#include "alloc/profile/unwind.h"
#include "base/hooks.h"

#include <alloca.h>
#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__x86_64__)
#define RETURN_COLUMN "16"
#else
#define RETURN_COLUMN "30"
#endif

typedef void action_fn(void);

static char folder[] = "/tmp/cgm-stack-XXXXXX";
static void *volatile sink;

struct trace {
    uint64_t *addresses;
    uint32_t count, count_max;
};

static bool add_address(const struct native_frame *frame, void *argument)
{
    struct trace *trace = argument;

    trace->addresses[trace->count++] = frame->address;
    return trace->count < trace->count_max;
}

/* From the frame that `caller` returns to. */
static uint32_t trace_stack(uint64_t *addresses, uint32_t count_max, const void *caller)
{
    struct trace trace = {addresses, 0, count_max};

    unwind_each_frame(caller, add_address, &trace);
    assert_int_not_equal(trace.count, 0);
    return trace.count;
}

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

    return code_find_module(address, &module) ? address - module.map.l_addr : 0;
}

NOINLINE static void allocate_and_compare(void)
{
    uint64_t expected[PROFILE_FRAMES_MAX];
    uint32_t count = trace_stack(expected, ARRAY_COUNT(expected), __builtin_return_address(0));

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
    for (unsigned depth = 0; depth < 40; depth++)
        descend(depth, 16 + 100 * (size_t)depth);
    return unused;
}

static void frames_of_any_size_are_followed_in_any_thread(void **state)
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
        assert_ok(dlclose(plugin));
        assert_ok(unlink(path));
    }
}

static void a_rebuilt_plugin_is_not_taken_for_the_last(void **state)
{
    (void)state;
    call_through(PLUGIN_OLD, PLUGIN_NEW);
    call_through(PLUGIN_OLD_WITHOUT_ID, PLUGIN_NEW_WITHOUT_ID);
}

/* As a JIT's code does, or a coroutine's first frame. */
static void code_without_tables_ends_a_stack(void **state)
{
    (void)state;
    call_through(PLUGIN_WITHOUT_TABLES, PLUGIN_OLD);
}

static void descend_plainly(void)
{
    descend(2, 16);
}

static void descend_oddly(void)
{
    with_realigned_frame(16);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
    raise(SIGUSR1);
}

/* Makes a function that calls its argument, and that no file holds. */
static void call_from_page(char *page, int protection)
{
#if defined(__x86_64__)
    static const uint8_t code[] = {0x50, 0xff, 0xd7, 0x59, 0xc3}; /* push, call *rdi, pop, ret */
#else
    static const uint32_t code[] = {0xa9bf7bfd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif
    char *start = page + 1; /* It returns to an aligned address, as a signal's handler would. */

    start = (char *)align_up((uintptr_t)start, sizeof(code[0]));
    assert_ok(mprotect(page, 1, PROT_READ | PROT_WRITE));
    memcpy(start, code, sizeof(code));
    __builtin___clear_cache(start, start + sizeof(code));
    assert_ok(mprotect(page, 1, protection));
    ((void (*)(action_fn *))start)(descend_plainly);
    ((void (*)(action_fn *))start)(descend_oddly);
}

/* It is unreadable on a CPU with protection keys. */
static void execute_only_code_ends_a_stack(void **state)
{
    char *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    (void)state;
    call_from_page(page, PROT_EXEC);
    assert_ok(munmap(page, 1));
}

/* As in the first frame of some coroutines. */
NOINLINE static void with_return_address(uintptr_t dummy)
{
    volatile uintptr_t *slot = (uintptr_t *)__builtin_frame_address(0) + 1;
    uintptr_t real = *slot;

    *slot = dummy;
    descend_plainly();
    descend_oddly();
    *slot = real;
}

/* A function with an endless frame, and right behind it the one that a coroutine returns into. */
__asm__(".pushsection .text\n.balign 16\n.cfi_startproc\n.cfi_def_cfa_offset 0x3000000\n"
        ".cfi_offset " RETURN_COLUMN ", -8\n.rept 8\nnop\n.endr\n.cfi_endproc\n"
        "finish:\n.cfi_startproc\nret\n.cfi_endproc\n.popsection");
INTERNAL void finish(void);

static void a_dummy_return_address_ends_a_stack(void **state)
{
    (void)state;
    with_return_address((uintptr_t)finish);
    with_return_address(0xDEADDEADDEADDEAD);
    with_return_address(0x100);
}

static jmp_buf way_back;

NOINLINE _Noreturn static void count_frames_and_jump(void)
{
    uint64_t frames[PROFILE_FRAMES_MAX];

    longjmp(way_back, (int)trace_stack(frames, ARRAY_COUNT(frames), __builtin_return_address(0)));
}

NOINLINE static void end_in_a_call(void)
{
    count_frames_and_jump();
}

static action_fn *volatile far_end = count_frames_and_jump;

NOINLINE static void end_in_an_indirect_call(void)
{
    far_end();
    __builtin_unreachable();
}

static bool stack_goes_beyond(action_fn *caller)
{
    switch (setjmp(way_back)) {
    case 0:
        caller();
        return false;
    case 1:
        return false;
    default:
        return true;
    }
}

static void a_stack_goes_on_beyond_a_call_that_never_returns(void **state)
{
    (void)state;
    assert_true(stack_goes_beyond(end_in_a_call));
    assert_true(stack_goes_beyond(end_in_an_indirect_call));
}

#ifdef DLFO_STRUCT_HAS_EH_DBASE /* There is a _dl_find_object. */

/* This stages the middle of a dlclose: the loader still lists the plugin, but its pages are gone.
 */
static void code_that_takes_a_plugins_place_is_not_the_plugins(void **state)
{
    void *plugin = dlopen(PLUGIN_OLD, RTLD_NOW);
    char *page = (char *)((uintptr_t)dlsym(plugin, "call") & -(uintptr_t)getpagesize());
    struct dl_find_object found;
    char saved[32];

    (void)state;
    assert_ok(_dl_find_object(page, &found));

    size_t bytes = (size_t)((char *)found.dlfo_map_end - (char *)found.dlfo_map_start);

    memcpy(saved, page, sizeof(saved));
    assert_ok(mprotect(found.dlfo_map_start, bytes, PROT_NONE));
    call_from_page(page, PROT_READ | PROT_EXEC);
    assert_ok(mprotect(found.dlfo_map_start, bytes, PROT_READ | PROT_WRITE | PROT_EXEC));
    memcpy(page, saved, sizeof(saved));
    __builtin___clear_cache(page, page + sizeof(saved));
    assert_ok(dlclose(plugin));
}

#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_of_any_size_are_followed_in_any_thread),
        cmocka_unit_test(a_stack_goes_on_beyond_a_signals_frame),
        cmocka_unit_test(a_stack_goes_on_beyond_a_realigned_frame),
        cmocka_unit_test(a_rebuilt_plugin_is_not_taken_for_the_last),
        cmocka_unit_test(code_without_tables_ends_a_stack),
        cmocka_unit_test(execute_only_code_ends_a_stack),
        cmocka_unit_test(a_dummy_return_address_ends_a_stack),
        cmocka_unit_test(a_stack_goes_on_beyond_a_call_that_never_returns),
#ifdef DLFO_STRUCT_HAS_EH_DBASE /* There is a _dl_find_object. */
        cmocka_unit_test(code_that_takes_a_plugins_place_is_not_the_plugins),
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
