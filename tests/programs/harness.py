"""Runs real programs with the library preloaded, and checks that it served them."""

import contextlib
import os
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

LIBRARY = os.environ["CGM_TEST_LIBRARY"]
WITNESS = os.environ["CGM_TEST_WITNESS"]
PYTHON = "/usr/bin/python3"
WORKLOADS = Path(__file__).resolve().parent / "workloads"
MIB = 1 << 20
TIMEOUT_S = 500


class ProgramTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="cgm-")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.witness_log = self.folder / "witness.log"
        self.witness_log.touch()

    def environment(self, preloaded, **settings):
        """Nothing of the caller's but PATH, so no configuration file or ledger gets in."""
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "TMPDIR": str(self.folder),
            "LC_ALL": "C.UTF-8",
            "PYTHONMALLOC": "malloc",  # Or CPython serves small objects itself.
            "PYTHONDONTWRITEBYTECODE": "1",
            **settings,
        }
        if preloaded:
            environment["LD_PRELOAD"] = f"{LIBRARY}:{WITNESS}"
            environment["WITNESS_LOG"] = str(self.witness_log)
        return environment

    def start(self, command, preloaded, settings=None, **options):
        process = subprocess.Popen(
            command,
            cwd=self.folder,
            env=self.environment(preloaded, **(settings or {})),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **options,
        )
        self.addCleanup(stop, process)
        return process

    def run_program(self, command, preloaded, settings=None, stdin="", check=True):
        process = self.start(command, preloaded, settings)
        stdout, stderr = process.communicate(stdin, timeout=TIMEOUT_S)
        if check:
            self.assertEqual(process.returncode, 0, f"{command}\n{stdout[-8000:]}\n{stderr}")
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def witnessed(self, fact):
        lines = (line.rsplit(" ", 2) for line in self.witness_log.read_text().splitlines())
        return [(program, int(value)) for program, name, value in lines if name == fact]

    def assert_served(self, *programs):
        """These programs ran, and every preloaded process had our malloc."""
        starts = self.witnessed("ours")
        self.assertEqual([program for program, ours in starts if not ours], [])
        for program in programs:
            self.assertIn((Path(program).name, 1), starts)

    def assert_same_as_under_glibc(self, command, stdin=""):
        """Returns the output that both gave."""
        expected = self.run_program(command, preloaded=False, stdin=stdin)
        actual = self.run_program(command, preloaded=True, stdin=stdin)
        self.assert_served(command[0])
        self.assertEqual(actual.stderr, expected.stderr)
        self.assertEqual(actual.stdout, expected.stdout)
        return actual.stdout

    def assert_within_5_percent_under(self, size_bytes, budget_bytes):
        self.assertGreaterEqual(size_bytes, 0.95 * budget_bytes)
        self.assertLessEqual(size_bytes, budget_bytes)


def stop(process):
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
