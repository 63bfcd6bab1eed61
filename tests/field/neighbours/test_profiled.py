"""Profiles of programs that are linked, started or confined in unusual ways."""

import re
import subprocess
from pathlib import Path

from harness import ARCHIVE, CLI, LIBRARY, PLUGIN, NeighbourTest

FAR = "-Wl,--section-start=.far=0x10000000"


class Stacks(NeighbourTest):
    def assert_whole_stack(self, command, preload=(), frames=";main;outer;inner"):
        folder = f"profile{len(list(self.folder.glob('profile*')))}"
        settings = {"CGMALLOC_PROFILE": folder, "CGMALLOC_PROFILE_INTERVAL": "1"}
        self.assert_prints(self.start(command, preload, **settings), "")
        stacks = self.start([CLI, "profile", folder, "--format", "folded"]).stdout
        self.assertRegex(stacks, rf"(?m){frames} 1048576$")

    def test_a_static_program(self):
        for flags in (["-static"], ["-static-pie"], ["-static", FAR]):
            with self.subTest(flags):
                program = self.build("odd_layout.c", ARCHIVE, "-Wl,--eh-frame-hdr", *flags)
                self.assert_whole_stack([program])

    def test_a_program_with_gaps_that_the_loader_is_asked_to_start(self):
        program = self.build("odd_layout.c", "-Wl,-z,max-page-size=0x200000")
        headers = subprocess.check_output(["readelf", "--program-headers", program], text=True)
        loader = re.search(r"interpreter: (.+)]", headers)[1]
        self.assert_whole_stack([program], [LIBRARY])
        self.assert_whole_stack([loader, program], [LIBRARY])
        self.assert_whole_stack([loader, f"./{Path(program).name}"], [LIBRARY])

    def test_a_program_that_has_no_descriptor_to_spare(self):
        source = self.folder / "limit.c"
        source.write_text(
            "#include <sys/resource.h>\n__attribute__((constructor)) static void limit(void)\n"
            "{ setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}); }\n")
        self.assert_whole_stack([self.build("odd_layout.c", str(source))], [LIBRARY])

    def test_execute_only_code_that_ends_in_a_call(self):
        program = self.build("execute_only.c", FAR)
        self.assert_whole_stack([program], [LIBRARY], "(^|;)outer;inner")

    def test_a_plugin_whose_path_has_a_tab(self):
        plugin = Path(self.build("odd_layout.c", *PLUGIN)).rename(self.folder / "built\tplugin")
        self.assert_whole_stack([self.build("only_waits.c"), plugin], [LIBRARY])

    def test_a_plugin_in_a_sandbox_that_allows_few_futex_operations(self):
        plugin = self.build("odd_layout.c", *PLUGIN)
        self.assert_whole_stack([self.build("only_waits.c"), plugin], [LIBRARY])
