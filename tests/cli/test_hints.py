"""run: what runtimes are told. test_runtimes.py has the real java, node and Go."""

import os

from harness import MIB, PYTHON, CommandTest, run, shell

SHOW = shell('echo "$GOMEMLIMIT|$(getconf _PHYS_PAGES)"')
PAGE_BYTES = os.sysconf("SC_PAGESIZE")
NOTHING = ["", str(os.sysconf("SC_PHYS_PAGES"))]
MODES = ["", "--resident", "--count-only"]

# Prints the first line of each file. With LIBUV, it has the mark of that library.
READER = """
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#ifdef LIBUV
void uv_get_constrained_memory(void) {}
#endif
int main(int count, char **paths) {
    for (volatile int flags = O_RDONLY; *++paths;) {
        char text[99] = "";
        int length = read(open(*paths, flags), text, 98);
        printf("%.*s|", (int)strcspn(text, "\\n"), length > 0 ? text : "");
    }
}
"""

# A Python that may keep its objects APART. It says whether its allocator was replaced.
LIBPYTHON = """
#include <stdio.h>
int Py_IsInitialized(void) { return 0; }
void PyMem_GetAllocator(int domain, long *allocator) { allocator[1] = APART ? domain : 1; }
static int is_replaced;
void PyMem_SetAllocator(int domain, void *allocator) { is_replaced = 1; }
int main(void) { puts(is_replaced ? "replaced" : "kept"); }
"""

# A program that embeds the V8 of node 18, which must not be called before it has started. It prints
# the heap's limit at each step, and whose callback V8 would call at that limit.
LIBV8 = """
#include <stdio.h>
#include <stdlib.h>
typedef size_t callback(void *, size_t, size_t);
static struct { callback *call; void *data; } callbacks[9];
static size_t count, limit = 259 << 20;
int _ZN2v88internal7Isolate12isolate_key_E;
#define key _ZN2v88internal7Isolate12isolate_key_E
void uv_get_constrained_memory(void) {}
void *_ZN2v87Isolate10GetCurrentEv(void) { if (!key) abort(); return &limit; }
void _ZN2v87Isolate17GetHeapStatisticsEPNS_14HeapStatisticsE(void *v8, size_t *s) { s[5] = limit; }
void _ZN2v87Isolate24AddNearHeapLimitCallbackEPFmPvmmES1_(void *v8, callback *call, void *data) {
    callbacks[count].call = call, callbacks[count++].data = data;
}
void _ZN2v87Isolate27RemoveNearHeapLimitCallbackEPFmPvmmEm(void *v8, callback *call, size_t to) {
    if (v8 != &limit || callbacks[--count].call != call) abort();
    if (to) limit = to;
}
static size_t own(void *data, size_t now, size_t first) { printf("own|"); return now; }
int main(void) {
    _ZN2v87Isolate24AddNearHeapLimitCallbackEPFmPvmmES1_(&limit, own, NULL);
    for (key = 0; key < 2; key++)
        if (!getenv("NODE_DEBUG")) printf("%zu|", limit >> 20);
    for (int i = 0; i < 2; i++)
        limit = callbacks[count - 1].call(callbacks[count - 1].data, limit, 259 << 20);
    printf("%zu", limit >> 20);
}
"""


def hints_for(mebibytes):
    return [str(mebibytes * MIB * 7 // 8), str(mebibytes * MIB // PAGE_BYTES)]


class HintTest(CommandTest):
    def shown(self, command, **variables):
        result = self.call(command, env=variables)
        self.assertEqual(result.stderr, "")
        return result.stdout.strip().split("|")

    def build(self, source, *flags):
        (self.folder / "a.c").write_text(source)
        self.call([self.need("cc"), "-rdynamic", "a.c", *flags])
        return "./a.out"


class Hints(HintTest):
    def test_they_give_the_tightest_budget(self):
        self.cgmalloc("create", "ci", "--max", "64M")
        self.assertEqual(self.shown(run("-g ci/job --max 1G", SHOW)), hints_for(64))

    def test_they_apply_in_every_mode_and_replace_an_enclosing_runs(self):
        for outer in MODES:
            for inner in MODES:
                command = run(f"--max 128M {outer}", run(f"--max 64M {inner}", SHOW))
                self.assertEqual(self.shown(command), hints_for(64))

    def test_there_are_none_without_a_budget_or_if_declined(self):
        for command in [run("", SHOW), run("--max 64M --no-hints", SHOW),
                        run("--max 64M", run("--no-hints", SHOW))]:
            self.assertEqual(self.shown(command), NOTHING)

    def test_the_users_settings_for_go_win(self):
        self.assertEqual(self.shown(run("--max 64M", SHOW), GOMEMLIMIT="off")[0], "off")
        self.assertEqual(self.shown(run("--max 64M", SHOW), GOGC="off")[0], "")
        self.assertEqual(self.shown(run("--max 64M", SHOW), GOMEMLIMIT=""), hints_for(64))

    def test_a_budget_beyond_the_ram_raises_nothing(self):
        self.assertEqual(self.shown(run("--max 1000T", SHOW)), self.shown(run("--max 100%", SHOW)))

    def test_they_do_not_stop_address_sanitizer_under_resident(self):
        program = self.build("int main(void) {}", "-fsanitize=address")
        self.call(run("--max 1G --resident", ["setarch", "-R", program]))


class CgroupFiles(HintTest):
    LIMITS = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]

    def test_libuv_reads_the_budget_however_it_was_built(self):
        for flags in ["-no-pie", "-Wl,-z,now -fno-plt", "-O2 -D_FORTIFY_SOURCE=2",
                      "-O2 -D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64", "-D_FILE_OFFSET_BITS=64"]:
            reader = [self.build(READER, "-DLIBUV", *flags.split()), *self.LIMITS]
            for mode in MODES:
                with self.subTest(flags=flags, mode=mode):
                    self.assertEqual(self.shown(run(f"--max 64M {mode}", reader))[:2],
                                     [str(64 * MIB)] * 2)

    def test_its_usage_leaves_room_under_the_budget(self):
        reader = [self.build(READER, "-DLIBUV"), "/sys/fs/cgroup/memory.current"]
        self.assertIn(int(self.shown(run("--max 64M", reader))[0]), range(1, 8 * MIB))

    def test_other_files_and_other_programs_are_left_alone(self):
        others = ["/sys/fs/cgroup/not-ours/memory.max", "/sys/fs/cgroup/memory.maximum", "a.c"]
        for flags, paths in [(["-DLIBUV"], others), ([], self.LIMITS)]:
            reader = [self.build(READER.lstrip(), *flags), *paths]
            self.assertEqual(self.shown(run("--max 64M", reader)), self.shown(reader))


class V8(HintTest):
    def test_it_is_called_only_once_started_and_the_programs_callback_gets_its_turn(self):
        program = self.build(LIBV8)
        for mode in MODES:
            self.assertEqual(self.shown(run(f"--max 64M {mode}", [program])),
                             ["259", "48", "own", "259"])


class Python(HintTest):
    HOG = "try: [{'id': i} for i in range(3000000)]\nexcept MemoryError: print('refused')"

    def test_it_gets_a_memory_error_for_small_objects(self):
        self.assertEqual(self.call(run("--max 32M", [PYTHON, "-ISc", self.HOG])).stdout,
                         "refused\n")

    def test_the_users_allocator_or_mode_wins(self):
        def allocator(*words, **variables):
            script = ("import ctypes; name = ctypes.pythonapi._PyMem_GetCurrentAllocatorName;"
                      "name.restype = ctypes.c_char_p; print(name().decode())")
            command = ["env", *(f"{name}={value}" for name, value in variables.items()),
                       PYTHON, *words, "-c", script]
            return self.shown(run("--max 64M", command))[0]

        self.assertEqual(allocator(), "malloc")
        self.assertEqual(allocator(PYTHONMALLOC="pymalloc"), "pymalloc")
        self.assertEqual(allocator(PYTHONDEVMODE="1"), "pymalloc_debug")
        self.assertEqual(allocator("-X", "dev"), "pymalloc_debug")

    def test_a_build_that_keeps_objects_apart_is_left_alone(self):
        for is_apart, expected in [(0, "replaced"), (1, "kept")]:
            program = self.build(LIBPYTHON, f"-DAPART={is_apart}")
            self.assertEqual(self.shown(run("--max 64M", [program])), [expected])

    def test_one_that_is_loaded_later_finds_no_variable_to_refuse(self):
        self.assertNotIn("PYTHON", self.call(run("--max 64M", ["env"])).stdout)
