"""run: node, java and Go, which map their own heaps, and size them from the machine's RAM."""

import re

from harness import PATIENCE_S, PYTHON, CommandTest, run, shell, workload

# Both runaways stop by themselves at about 2 GiB, in case nothing else stops them.
NODE_RUNAWAY = "const kept = []; while (kept.length < 2000) kept.push(new Array(131072).fill(0.5))"
JAVA_SOURCE = """
public class Hog {
    public static void main(String[] arguments) {
        System.out.println("started");
        byte[][] kept = new byte[Integer.parseInt(arguments[0]) * 16][];
        for (int i = 0; i < kept.length; i++)
            java.util.Arrays.fill(kept[i] = new byte[65536], (byte) 1);
    }
}
"""

# Each keeps a ring of arrays alive, and turns ten times the budget into garbage.
JAVA_RING = """
public class Ring {
    public static void main(String[] arguments) {
        byte[][] ring = new byte[Integer.parseInt(arguments[0]) * 64][];
        for (int i = 0; i < 160000; i++)
            ring[i % ring.length] = new byte[16384];
    }
}
"""
NODE_RING = "const r = []; for (let i = 0; i < 12000; i++) r[i % 400] = Array(20000).fill(i + .5)"
NODE_HEAP = "console.log(Math.floor(require('v8').getHeapStatistics().heap_size_limit / 2 ** 20))"
NODE_WORKER = (f"new worker_threads.Worker(`{NODE_HEAP}`,"
               "{eval: true, resourceLimits: {maxOldGenerationSizeMb: 32}})")
GO_RING = """
package main

var ring [1600][]byte

func main() {
    for i := 0; i < 20000; i++ {
        ring[i%len(ring)] = make([]byte, 100<<10)
        for at := 0; at < 100<<10; at += 4096 {
            ring[i%len(ring)][at] = 1
        }
    }
}
"""


class Runtimes(CommandTest):
    def assert_starts(self, command):
        result = self.call(run("--max 256M", command))
        self.assertEqual((result.stdout, result.stderr), ("started\n", ""))

    def assert_stopped(self, command):
        """It is killed, unless one of its own calls to malloc meets the full total first."""
        job = self.spawn(run("--max 256M", command))
        stderr = job.communicate(timeout=PATIENCE_S)[1].decode()
        self.assertNotEqual(job.returncode, 0)
        self.assertRegex(stderr, "(killed .* is over|hit) its memory.max of 256M")

    def java(self, mebibytes):
        (self.folder / "Hog.java").write_text(JAVA_SOURCE)
        self.call([self.need("javac"), "Hog.java"])
        return ["java", "-Xmx3g", "Hog", str(mebibytes)]

    def test_node_starts_under_256_mib(self):
        self.assert_starts([self.need("node"), "-e", "console.log('started')"])

    def test_runaway_node_is_stopped(self):
        self.assert_stopped([self.need("node"), "--max-old-space-size=3000", "-e", NODE_RUNAWAY])

    def test_java_starts_under_256_mib(self):
        self.assert_starts(self.java(16))

    def test_runaway_java_is_stopped(self):
        self.assert_stopped(self.java(2000))

    def assert_fits_quietly(self, budget, command):
        result = self.call(run(f"--max {budget}", command))
        self.assertEqual((result.stdout, result.stderr), ("", ""))

    def test_java_fits_alone_or_beside_another(self):
        (self.folder / "Ring.java").write_text(JAVA_RING)
        self.call([self.need("javac"), "Ring.java"])
        self.assert_fits_quietly("128M", ["java", "Ring", "38"])
        self.assert_fits_quietly("256M --resident", ["java", "Ring", "38"])
        self.assert_fits_quietly("256M", ["java", "-XX:MaxRAMPercentage=70", "Ring", "100"])
        self.assert_fits_quietly("512M", shell("{0} & {0} && wait $!", ["java", "Ring", "60"]))

    def test_java_sizes_its_heap_as_in_a_container(self):
        def heap_mib(*words):
            command = [self.need("java"), *words, "-XX:+PrintFlagsFinal", "-version"]
            flags = self.call(run("--max 512M", command)).stdout
            return int(re.search(r" MaxHeapSize += (\d+)", flags)[1]) >> 20

        self.assertEqual(heap_mib(), 128)
        self.assertEqual(heap_mib("-DargLine=-Xmx200m"), 128)
        self.assertEqual(heap_mib("-XX:MaxRAMPercentage=50"), 256)
        self.assertEqual(heap_mib("-Xmx1g"), 1024)

    def test_node_fits(self):
        for mode in ["", "--resident"]:
            self.assert_fits_quietly(f"192M {mode}", [self.need("node"), "-e", NODE_RING])

    def node_heap_mib(self, options, *words):
        command = [self.need("node"), *words]
        return int(self.call(run(options, command) if options else command).stdout)

    def test_node_sizes_its_heap_from_the_budget(self):
        self.assertIn(self.node_heap_mib("--max 512M", "-e", NODE_HEAP), range(256, 320))
        for mode in ["", "--resident"]:
            self.assertIn(self.node_heap_mib(f"--max 128M {mode}", "-e", NODE_HEAP), range(96, 128))

    def test_node_keeps_the_users_limits(self):
        for options in ["--max 128M", "--max 512M"]:
            for option in ["--max-heap-size=60", "--max-heap-size=200"]:
                self.assertEqual(self.node_heap_mib(options, option, "-e", NODE_HEAP),
                                 self.node_heap_mib("", option, "-e", NODE_HEAP))
            self.assertGreaterEqual(
                self.node_heap_mib(options, "--max-old-space-size=400", "-e", NODE_HEAP), 400)
            self.assertLessEqual(self.node_heap_mib(options, "-e", NODE_WORKER),
                                 self.node_heap_mib("", "-e", NODE_WORKER))

    def test_node_keeps_a_limit_that_equals_its_default(self):
        for option in ["--max-old-space-size=256", "--max_heap_size=256"]:
            self.assertGreaterEqual(self.node_heap_mib("--max 128M", option, "-e", NODE_HEAP), 256)
        result = self.call(run("--max 128M", [self.need("node"), "-e", NODE_HEAP]),
                           env={"NODE_OPTIONS": "--max-old-space-size=256"})
        self.assertGreaterEqual(int(result.stdout), 256)

    def test_node_gets_a_containers_heap_if_it_needs_it(self):
        script = "const kept = []; while (kept.length < 120) kept.push(Array(131072).fill(0.5))"
        self.call(run("--count-only --max 64M", [self.need("node"), "-e", script]))

    def test_node_can_still_use_its_snapshots_and_cached_code(self):
        tag = [self.need("node"), "-p", "v8.cachedDataVersionTag()"]
        self.assertEqual(self.call(run("--max 128M", tag)).stdout, self.call(tag).stdout)

    def test_go_fits(self):
        (self.folder / "ring.go").write_text(GO_RING)
        self.call([self.need("go"), "build", "ring.go"])
        # Go passes its limit while its collector's thread waits for a processor.
        self.assert_fits_quietly("224M", ["env", "GOMAXPROCS=1", "./ring"])

    def test_pytest_names_the_test_that_ran_out(self):
        if self.spawn([PYTHON, "-c", "import pytest"]).finish()[0] != 0:
            self.skipTest("pytest is not installed")
        (self.folder / "test_hog.py").write_text(
            "def test_hog():\n    [{'id': i, 'name': str(i)} for i in range(3000000)]\n"
            "def test_modest():\n    pass\n")
        result = self.call(run("--max 128M", [PYTHON, "-m", "pytest", "-q"]), 1)
        self.assertRegex(result.stdout, r"FAILED test_hog.py::test_hog - MemoryError\n.*1 passed")


class Gvisor(CommandTest):
    """Its /proc gives each process one total, in which shared pages count whole."""

    def test_shared_pages_count_once_and_a_runaway_is_killed(self):
        # Older versions cannot lock a ledger's file, and this lets run do without one.
        sandbox = [self.need("runsc"), "--root", "state", "--network=none", "--ignore-cgroups",
                   "do", "env", "CGMALLOC_RUN=1"]
        if self.spawn([*sandbox, "true"]).finish()[0] != 0:
            self.skipTest("gVisor cannot start here")
        for steps, status in [("map 80 fork 4 wait", 0), ("map 200 merge 100000", 137)]:
            job = run("--resident --max 128M", workload(steps))
            self.call([*sandbox, *shell("sleep 2 | {}", job)], status)
