"""suggested_max for java and node, whose heaps are a share of the budget."""

from harness import MIB, CommandTest, run

# Keeps so many MiB alive, replaces so many, and then adds arrays: their KiB and their count.
RING = """
public class Ring {
    public static void main(String[] arguments) throws Exception {
        byte[][] ring = new byte[Integer.parseInt(arguments[0]) * 64][];
        for (int i = 0; i < Integer.parseInt(arguments[1]) * 64; i++)
            ring[i % ring.length] = new byte[16384];
        if (arguments.length > 2)
            System.out.println(new byte[Integer.parseInt(arguments[3])]
                [Integer.parseInt(arguments[2]) << 10].length + ring.length);
        Thread.sleep(500);  // Growth that no sample sees is not taken for heap.
    }
}
"""
DIRECT = """
public class Direct {
    public static void main(String[] arguments) throws Exception {
        Object[] kept = new Object[200];
        for (int i = 0; i < kept.length; i++)
            kept[i] = java.nio.ByteBuffer.allocateDirect(1 << 20);
        Thread.sleep(1000);
    }
}
"""
NODE_HOG = "const kept = []; while (kept.length < 3200) kept.push(new Array(13107).fill(0.5))"


class Sizing(CommandTest):
    def passing_suggestion(self, options, command):
        """The suggestion and the peak, in MiB."""
        report = self.report(options, command)
        self.call(run(f"--max {report['suggested_max']}", command))
        return report["suggested_max"] // MIB, report["peak"] // MIB

    def test_java(self):
        (self.folder / "Ring.java").write_text(RING)
        self.call([self.need("javac"), "Ring.java"])
        with self.subTest("garbage that dies young is left out"):
            suggested, _ = self.passing_suggestion(
                "--count-only --max 8G",
                ["java", "-XX:ActiveProcessorCount=2", "Ring", "1", "3000"])
            self.assertLess(suggested, 300)
        with self.subTest("but not what is made after the last collection"):
            self.passing_suggestion(
                "--count-only --max 16G",
                ["java", "-XX:ActiveProcessorCount=2", "Ring", "1", "3000", "16", "6000"])
        with self.subTest("live objects get the heap that they need"):
            self.passing_suggestion("", ["java", "Ring", "150", "150"])
        with self.subTest("so does a large array that comes after the last collection"):
            self.passing_suggestion(
                "--count-only --max 1G", ["java", "Ring", "20", "800", "81920", "1"])
        with self.subTest("and an array that only G1 can fit into the user's heap"):
            self.passing_suggestion("", ["java", "-XX:ActiveProcessorCount=2", "-Xmx200m",
                                         "Ring", "1", "1", "153600", "1"])
        with self.subTest("a JVM that keeps no counters gets enough too"):
            self.passing_suggestion("", ["java", "-XX:-UsePerfData", "Ring", "150", "150"])
        with self.subTest("a large share of the budget is not taken to be filled"):
            suggested, _ = self.passing_suggestion(
                "--count-only --max 1G", ["java", "-XX:MaxRAMPercentage=75", "Ring", "100", "600"])
            self.assertLess(suggested, 700)
        with self.subTest("a heap that the user has sized needs no more"):
            suggested, _ = self.passing_suggestion("", ["java", "-Xmx200m", "Ring", "150", "150"])
            self.assertLess(suggested, 400)

    def test_java_allows_only_as_many_direct_buffers_as_it_has_heap(self):
        (self.folder / "Direct.java").write_text(DIRECT)
        self.call([self.need("javac"), "Direct.java"])
        for options in ["", "--resident"]:
            self.passing_suggestion(options, ["java", "Direct"])
        suggested, _ = self.passing_suggestion("", ["java", "-XX:MaxDirectMemorySize=1g", "Direct"])
        self.assertLess(suggested, 600)

    def test_node(self):
        self.passing_suggestion("", [self.need("node"), "-e", NODE_HOG])
        suggested, peak = self.passing_suggestion(
            "", ["node", "--max-old-space-size=500", "-e", NODE_HOG])
        self.assertLess(suggested, peak * 1.5)
