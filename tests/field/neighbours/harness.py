"""Builds small programs that have never heard of us, and runs them with and without us."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
LIBRARY = os.environ["CGM_TEST_LIBRARY"]
ARCHIVE = os.environ["CGM_TEST_ARCHIVE"]
CLI = os.environ["CGM_TEST_CLI"]
LINKED = ["-Wl,--no-as-needed", LIBRARY, "-Wl,--as-needed", f"-Wl,-rpath,{Path(LIBRARY).parent}"]
PLUGIN = ["-shared", "-fPIC"]


class NeighbourTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="cgm-")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def build(self, *words, compiler="gcc"):
        """Words that name a source are found in this folder."""
        output = self.folder / f"built{len(list(self.folder.glob('built*')))}"
        words = [HERE / word if word.endswith((".c", ".cpp")) else word for word in words]
        common = ["-O1", "-fno-builtin", "-D_GNU_SOURCE", f"-I{HERE.parents[2]}", "-o", output]
        result = subprocess.run([compiler, *common, *words], text=True, capture_output=True)
        self.assertEqual(result.returncode, 0, result.stderr)
        return str(output)

    def start(self, command, preload=(), **settings):
        environment = {"PATH": os.environ["PATH"], "LD_PRELOAD": " ".join(preload), **settings}
        return subprocess.run(command, cwd=self.folder, env=environment, text=True, timeout=120,
                              stdin=subprocess.DEVNULL, capture_output=True)

    def supervised(self, command, preload=(), **settings):
        ledger = str(self.folder / "ledger")
        command = [CLI, "run", "--max", "512M", "--", *command]
        return self.start(command, preload, CGMALLOC_LEDGER=ledger, **settings)

    def budgeted(self, command, preload=(LIBRARY,), **settings):
        return self.start(command, preload, CGMALLOC_MAX="64M", **settings)

    def assert_prints(self, result, expected):
        self.assertEqual((result.returncode, result.stderr, result.stdout), (0, "", expected))

    def assert_reports(self, result, allocator, expected="unlimited\n"):
        self.assertEqual((result.returncode, result.stdout), (0, expected), result.stderr)
        self.assertRegex(result.stderr, rf"\Acgmalloc: CGMALLOC_MAX .* from {allocator}.*\n\Z")
