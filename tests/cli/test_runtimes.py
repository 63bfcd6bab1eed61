"""run: node and java, which map their own heaps and cannot start under a small `ulimit -v`."""

import shutil
import signal

from harness import CommandTest, run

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


class Runtimes(CommandTest):
    def need(self, program):
        if shutil.which(program) is None:
            self.skipTest(f"{program} is not installed")
        return program

    def assert_starts(self, command):
        result = self.call(run("--max 256M", command))
        self.assertEqual((result.stdout, result.stderr), ("started\n", ""))

    def assert_stopped(self, command):
        result = self.call(run("--max 256M", command), -signal.SIGKILL)
        self.assertRegex(result.stderr, "killed .* is over its memory.max of 256M")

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
