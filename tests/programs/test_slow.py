"""Larger programs give the same results on our malloc as on glibc's."""

import re
from xml.etree import ElementTree

from harness import PYTHON, WORKLOADS, ProgramTest


class CPython(ProgramTest):
    """CPython's own tests, from the package libpython3.X-testsuite."""

    def outcomes(self, modules, preloaded):
        report = self.folder / f"preloaded-{preloaded}.xml"
        command = [PYTHON, "-m", "test", "--junit-xml", report, *modules]
        result = self.run_program(command, preloaded, check=False)
        self.assertTrue(report.exists(), result.stdout + result.stderr)
        return result, {
            case.get("name"): [kind for kind in ("failure", "error", "skipped")
                               if case.find(kind) is not None]
            for case in ElementTree.parse(report).iter("testcase")
        }

    def assert_passes_as_under_glibc(self, names, least_count):
        modules = [f"test_{name}" for name in names.split()]
        result, actual = self.outcomes(modules, preloaded=True)
        self.assert_served(PYTHON)
        self.assertGreaterEqual(list(actual.values()).count([]), least_count, result.stdout)
        if result.returncode != 0:  # Only then is there anything for glibc to excuse.
            _, expected = self.outcomes(modules, preloaded=False)
            self.assertEqual(actual, expected, result.stdout + result.stderr)

    def test_containers(self):
        names = "array bytes collections deque dict heapq list ordered_dict set sort tuple"
        self.assert_passes_as_under_glibc(names, 2000)

    def test_threading(self):
        self.assert_passes_as_under_glibc("thread threading threading_local queue", 200)

    def test_fork(self):
        self.assert_passes_as_under_glibc("fork1 wait4", 3)


class Runtimes(ProgramTest):
    def test_node_with_workers(self):
        output = self.assert_same_as_under_glibc(["node", WORKLOADS / "workers.js"])
        self.assertEqual(len(set(output.split())), 4)

    def test_java_with_direct_buffers(self):
        command = ["java", "-XX:-UsePerfData", WORKLOADS / "Buffers.java"]
        self.assertRegex(self.assert_same_as_under_glibc(command), r"^checksum [1-9]\d+$")


class StressNg(ProgramTest):
    def stress(self, options):
        command = f"stress-ng --verify --verbose --metrics-brief --timeout 120 {options}".split()
        result = self.run_program(command, preloaded=True)
        output = result.stdout + result.stderr
        self.assert_served("stress-ng")
        self.assertIn(" successful run completed", output)
        self.assertRegex(output, r"\] malloc +[1-9]\d{4}")
        # It restarts a worker that crashed and still exits with 0; only the log tells.
        self.assertIsNone(re.search(r"restart|child died|killed by|fail:", output), output)

    def test_malloc_stressor_in_processes(self):
        self.stress("--malloc 2 --malloc-ops 200000 --malloc-max 4096")

    def test_malloc_stressor_in_threads(self):
        self.stress("--malloc 1 --malloc-pthreads 4 --malloc-ops 200000 --malloc-max 4096")
