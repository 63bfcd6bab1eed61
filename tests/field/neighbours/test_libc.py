"""Other ways to glibc's allocator, other mallocs, hooks on what we call, and fork's locks."""

import subprocess

from harness import ARCHIVE, LIBRARY, LINKED, PLUGIN, NeighbourTest

HOOK_THAT_TRAPS = "void {}(void) {{ __builtin_trap(); }}\n"


class BackDoors(NeighbourTest):
    def test_each_leads_to_our_heap(self):
        program = self.build("back_doors.c")
        self.assert_prints(self.start([program]), "unlimited\n")
        self.assert_prints(self.budgeted([program]), "limited\n")

    def test_also_with_the_archive(self):
        self.assert_prints(self.budgeted([self.build("back_doors.c", ARCHIVE)], []), "limited\n")

    def test_also_with_the_archive_and_the_preload_together(self):
        self.assert_prints(self.budgeted([self.build("back_doors.c", ARCHIVE)]), "limited\n")

    def test_libc_keeps_its_protections(self):
        def protections(*preload):
            command = ["/usr/bin/python3", "-c", "print(open('/proc/self/maps').read())"]
            maps = self.start(command, preload).stdout.splitlines()
            return [line.split()[1] for line in maps if line.endswith("/libc.so.6")]

        self.assertIn("r-xp", protections())
        self.assertEqual(protections(LIBRARY), protections())

    def test_also_for_a_deep_bound_plugin_of_a_module_that_glibc_loads_itself(self):
        def build(name, text, *flags):
            (self.folder / name).write_text(text)
            return self.build(str(self.folder / name), *flags)

        plugin = build("plugin.c", "#include <stdlib.h>\nvoid *make(void) { return malloc(8); }\n",
                       *PLUGIN)
        module = build(
            "module.c",
            "#include <dlfcn.h>\n#include <stdio.h>\n#include <stdlib.h>\nvoid gconv(void) {}\n"
            "__attribute__((constructor)) static void use(void) {\n"
            f'    void *plugin = dlopen("{plugin}", RTLD_NOW | RTLD_DEEPBIND);\n'
            '    free(((void *(*)(void))dlsym(plugin, "make"))()); puts("freed"); }\n', *PLUGIN)
        program = build(
            "host.c", '#include <iconv.h>\nint main(void) { iconv_open("UTF-8", "ODD"); }\n')
        (self.folder / "odd.so").symlink_to(module)
        (self.folder / "gconv-modules").write_text("module ODD// INTERNAL odd 1\n")
        self.assert_prints(self.start([program], [LIBRARY], GCONV_PATH=str(self.folder)), "freed\n")

    def test_one_is_seen_in_a_program_that_exports_nothing(self):
        source = self.folder / "bare.c"
        source.write_text(
            "#include <dlfcn.h>\n#include <stdlib.h>\n"
            'int main(void) { void *libc = dlopen("libc.so.6", RTLD_NOW);\n'
            '    free(((void *(*)(size_t))dlsym(libc, "malloc"))(8));\n'
            '    return dlsym(libc, "malloc") != dlsym(RTLD_DEFAULT, "malloc"); }\n')
        program = self.build(str(source), "-fno-pie", "-no-pie")
        self.assert_prints(self.start([program], [LIBRARY]), "")

    def test_dlopen_leaves_libc_alone_and_says_nothing(self):
        script = (f"import ctypes; ctypes.CDLL('{LIBRARY}'); libc = ctypes.CDLL('libc.so.6');"
                  "print(libc.posix_memalign(ctypes.byref(ctypes.c_void_p()), 8, 100 << 20))")
        self.assert_prints(self.budgeted(["/usr/bin/python3", "-c", script], []), "0\n")


class Wrappers(NeighbourTest):
    def test_one_in_the_program_is_served_and_budgeted(self):
        for way in ("-DNEXT=BY_ALIAS", "-DNEXT=BY_DLSYM"):
            with self.subTest(way):
                program = self.build("family.c", "wrapper.c", way, "-Wl,-z,now")
                self.assert_prints(self.budgeted([program]), "limited\n")

    def test_so_is_a_preloaded_one_in_either_order(self):
        program = self.build("family.c")
        wrapper = self.build("wrapper.c", "-DNEXT=BY_DLSYM", *PLUGIN)
        self.assert_prints(self.budgeted([program], [wrapper, LIBRARY]), "limited\n")
        self.assert_prints(self.budgeted([program], [LIBRARY, wrapper]), "limited\n")

    def test_ours_pass_each_call_on_to_a_later_preload(self):
        later = self.build("wrapped_calls.c", "-DPRELOAD", *PLUGIN)
        program = self.build("wrapped_calls.c")
        self.assert_prints(self.start([program], [LIBRARY, later]), "")
        self.assert_prints(self.start([self.build("wrapped_calls.c", ARCHIVE)], [later]), "")

    def test_in_a_static_program_they_call_the_kernel(self):
        source = self.folder / "static.c"
        source.write_text(
            "#include <sys/prctl.h>\n#include <sys/resource.h>\n"
            "int main(void) { struct rlimit set = {9, 9}, got; setrlimit(RLIMIT_NOFILE, &set);\n"
            "    return prlimit(0, RLIMIT_NOFILE, 0, &got) || got.rlim_max != 9\n"
            "        || prctl(PR_GET_DUMPABLE) != 1; }\n")
        self.assert_prints(self.start([self.build(str(source), ARCHIVE, "-static")]), "")


class AnotherMallocWins(NeighbourTest):
    def test_one_in_the_program_is_reported_only_if_a_budget_goes_unenforced(self):
        for table in ("gnu", "sysv"):
            with self.subTest(table):
                program = self.build("family.c", "own_malloc.c", f"-Wl,--hash-style={table}")
                self.assert_reports(self.budgeted([program]), "the program")
                self.assert_prints(self.start([program], [LIBRARY]), "unlimited\n")
                self.assert_prints(self.supervised([program]), "unlimited\n")

    def test_one_that_is_preloaded_first_is_named(self):
        other = self.build("own_malloc.c", *PLUGIN)
        self.assert_reports(self.budgeted([self.build("family.c")], [other, LIBRARY]), "built0")

    def test_so_is_glibcs_if_the_program_is_linked_with_it_first(self):
        program = self.build("family.c", "-lc", *LINKED)
        self.assert_reports(self.budgeted([program], []), "libc.so.6")

    def test_a_program_that_takes_the_address_of_malloc_does_not_define_it(self):
        source = self.folder / "address.c"
        source.write_text("#include <stdlib.h>\nvoid *address(void) { return malloc; }\n")
        program = self.build("family.c", str(source), "-fno-pie", "-no-pie")
        self.assert_prints(self.budgeted([program]), "limited\n")


class UnknownFunctions(NeighbourTest):
    def setUp(self):
        super().setUp()
        self.linked = ["-Wl,--no-as-needed", self.build("novel_allocator.c", *PLUGIN)]

    def test_we_stand_aside_for_a_program_that_can_reach_one(self):
        for way in ("-Wl,-z,lazy", "-Wl,-z,now", "-DLOOK_UP"):
            with self.subTest(way):
                program = self.build("with_novel.c", way, *self.linked)
                self.assert_reports(self.budgeted([program]), "built0")
                self.assert_prints(self.supervised([program]), "unlimited\n")

    def test_also_if_it_is_linked_with_us(self):
        program = self.build("with_novel.c", *LINKED, *self.linked)
        self.assert_reports(self.budgeted([program], []), "built0")

    def test_our_own_calls_leave_no_block_for_its_malloc_to_find(self):
        program = self.build("mixes_with_novel.c", *LINKED, *self.linked)
        for settings in ({}, {"CGMALLOC_CHECKS": "1"}, {"CGMALLOC_PROFILE": str(self.folder)}):
            with self.subTest(settings):
                self.assert_prints(self.start([program], **settings), "theirs\n")

    def test_a_program_whose_tenants_lose_their_budgets_is_told(self):
        source = self.folder / "tenant.c"
        source.write_text("void cgm_enter(void);\nvoid serve(void) { cgm_enter(); }\n")
        program = self.build("with_novel.c", str(source), *LINKED, *self.linked)
        self.assertIn("groups do not limit malloc", self.start([program]).stderr)

    def test_a_program_that_cannot_is_budgeted(self):
        program = self.build("only_malloc.c", *self.linked)
        self.assert_prints(self.budgeted([program]), "limited\n")

    def test_so_is_one_whose_malloc_would_have_been_glibcs(self):
        host = self.build("plugin_host.c", "-Wl,--no-as-needed", "-lc", *self.linked)
        plugin = self.build("only_malloc.c", *PLUGIN)
        self.assert_prints(self.budgeted([host, plugin]), "limited\n")


class StandIns(NeighbourTest):
    def test_dlsym_does_not_take_us_for_another_allocator(self):
        script = ("import ctypes; names = 'mallocx mallctl tc_malloc mi_malloc'.split();"
                  "print([name for name in names if hasattr(ctypes.CDLL(None), name)])")
        result = self.budgeted(["/usr/bin/python3", "-c", script], [LIBRARY, "libstdc++.so.6"])
        self.assert_prints(result, "[]\n")


class Hooks(NeighbourTest):
    def test_no_hook_on_a_function_that_we_import_is_called_by_us(self):
        def imports(path):
            rows = subprocess.check_output(["nm", "-D", "--undefined-only", path], text=True)
            return {row.split()[1].split("@")[0] for row in rows.splitlines() if "@" in row}

        program = self.build("family.c")
        variables = {"environ", "__environ", "__libc_single_threaded", "__libc_stack_end",
                     "_r_debug", "__stack_chk_guard"}
        hooked = imports(LIBRARY) - imports(program) - variables
        self.assertLessEqual({"syscall", "clock_gettime", "getauxval", "strlen"}, hooked)
        source = self.folder / "traps.c"
        source.write_text("".join(map(HOOK_THAT_TRAPS.format, hooked)))
        hooks = self.build(str(source), *PLUGIN)

        for preload in ([hooks, LIBRARY], [LIBRARY, hooks]):
            result = self.budgeted([program], preload, CGMALLOC_LEDGER=str(self.folder / "ledger"))
            self.assert_prints(result, "limited\n")


class Fork(NeighbourTest):
    def test_fork_waits_for_a_thread_that_allocates_under_a_lock_of_glibcs(self):
        program = self.build("fork_locks.c")
        for user in ("popen", "pthread_atfork"):
            with self.subTest(user):
                self.assert_prints(self.start([program, user], [LIBRARY]), "")

    def test_a_static_programs_popen_is_not_that_of_a_libc_that_it_loads(self):
        source = self.folder / "static.c"
        source.write_text(
            "#include <iconv.h>\n#include <stdio.h>\n"
            'int main(void) { return iconv_open("ISO-8859-2", "UTF-8") == (iconv_t)-1\n'
            '    || pclose(popen("echo ran", "w")); }\n')
        for flag in ("-static", "-static-pie"):
            with self.subTest(flag):
                self.assert_prints(self.start([self.build(str(source), ARCHIVE, flag)]), "ran\n")

    def test_a_static_program_has_popen_and_fork_handlers(self):
        source = self.folder / "static.c"
        source.write_text(
            "#include <pthread.h>\n#include <stdio.h>\n#include <unistd.h>\n"
            'static void prepare(void) { pclose(popen("echo prepared", "w")); }\n'
            "int main(void) { return pthread_atfork(prepare, NULL, NULL) || fork() < 0; }\n")
        for flags in ([], ["-static"], ["-static-pie"]):
            with self.subTest(flags):
                program = self.build(str(source), ARCHIVE, *flags)
                self.assert_prints(self.start([program]), "prepared\n")
