"""run: what runtimes are told. test_runtimes.py has those that are slow to start."""

import os

from harness import MIB, PYTHON, CommandTest, run, shell

SHOW = shell('echo "$PYTHONMALLOC|$GOMEMLIMIT|$NODE_OPTIONS|$(getconf _PHYS_PAGES)"')
PAGE_BYTES = os.sysconf("SC_PAGESIZE")
NOTHING = ["", "", "", str(os.sysconf("SC_PHYS_PAGES"))]


def hints_for(mebibytes):
    return ["malloc", str(mebibytes * MIB * 7 // 8),
            f"--max-semi-space-size={mebibytes // 64} "
            f"--max-old-space-size={mebibytes * 31 // 32 - 8}",
            str(mebibytes * MIB // PAGE_BYTES)]


class Hints(CommandTest):
    def shown(self, command, **variables):
        result = self.call(command, env=variables)
        self.assertEqual(result.stderr, "")
        return result.stdout.strip().split("|")

    def test_they_give_the_tightest_budget(self):
        self.cgmalloc("create", "ci", "--max", "64M")
        self.assertEqual(self.shown(run("-g ci/job --max 1G", SHOW)), hints_for(64))
        self.assertEqual(self.shown(run("--max 128M", run("--max 64M", SHOW))), hints_for(64))

    def test_there_are_none_without_an_enforced_budget_or_if_declined(self):
        for command in [run("", SHOW), run("--max 64M --count-only", SHOW),
                        run("--max 64M --no-hints", SHOW),
                        run("--max 64M", run("--no-hints", SHOW))]:
            self.assertEqual(self.shown(command), NOTHING)

    def test_the_users_settings_win(self):
        shown = self.shown(run("--max 64M", SHOW), PYTHONMALLOC="pymalloc", GOMEMLIMIT="off",
                           NODE_OPTIONS="--max-old-space-size=9")
        self.assertEqual(shown[:3], ["pymalloc", "off",
                                     hints_for(64)[2] + " --max-old-space-size=9"])
        self.assertEqual(self.shown(run("--max 64M", SHOW), PYTHONDEVMODE="1")[0], "")

    def test_they_are_hidden_from_versions_that_would_refuse_them(self):
        source = self.folder / "show.c"
        source.write_text("#include <stdio.h>\n#include <stdlib.h>\nvoid MARK(void) {}\n"
                          'int main(void) { printf("%s|%s", getenv("PYTHONMALLOC"), '
                          'getenv("NODE_OPTIONS")); }')
        for mark, expected in [("_Py_MergeZeroLocalRefcount", ["", hints_for(64)[2]]),
                               ("napi_module_register", ["malloc", "--max-old-space-size=54"])]:
            self.call([self.need("cc"), "-rdynamic", f"-DMARK={mark}", source])
            shown = self.shown(run("--max 64M", ["./a.out"]))
            self.assertEqual([text.strip() for text in shown], expected)

    def test_a_budget_beyond_the_ram_raises_no_default(self):
        self.assertEqual(self.shown(run("--max 1000T", SHOW))[2:], NOTHING[2:])

    def test_python_gets_a_memory_error_for_small_objects(self):
        hog = "try: [{'id': i} for i in range(3000000)]\nexcept MemoryError: print('refused')"
        self.assertEqual(self.call(run("--max 32M", [PYTHON, "-Sc", hog])).stdout, "refused\n")
