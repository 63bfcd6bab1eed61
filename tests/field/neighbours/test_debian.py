"""Debian's programs print the same, and end the same, bare, preloaded and under `cgmalloc run`."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from harness import CLI, HERE, LIBRARY

SCRIPT = (HERE / "debian_programs.sh").read_text()
CASES = dict(re.findall(r"^use_(\w+)\(\) \{ # (.+)$", SCRIPT, flags=re.MULTILINE))
OWN_MALLOC = {"mold"}
NO_BUDGET = ('cgmalloc: CGMALLOC_MAX does not limit malloc, which comes from the program; '
             'use "cgmalloc run"\n')
SKIPPED = 77
TIMEOUT_S = 120


class DebianPrograms(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        """Some cases change user, so all that they need is copied to where anyone can read it."""
        cls.top = Path(tempfile.mkdtemp(prefix="cgm-"))
        cls.addClassCleanup(shutil.rmtree, cls.top)
        cls.top.chmod(0o755)
        cls.cli = shutil.copy(CLI, cls.top)
        cls.library = shutil.copy(LIBRARY, cls.top / "libcgmalloc.so.0")
        servers = cls.top / "servers"
        shutil.copytree(os.environ["CGM_TEST_SERVERS"], servers, symlinks=True)
        folders = [*servers.glob("usr/lib/postgresql/*/bin"), servers / "usr/sbin"]
        cls.path = ":".join([*map(str, folders), os.environ["PATH"], "/usr/sbin"])

    def use(self, case, prefix=(), **settings):
        folder = Path(tempfile.mkdtemp(dir=self.top))
        folder.chmod(0o777)
        environment = {"PATH": self.path, "HOME": str(folder), "TMPDIR": str(folder),
                       "LC_ALL": "C.UTF-8", "SHELL": "/bin/sh", **settings}
        with subprocess.Popen([*prefix, "bash", "-c", f"{SCRIPT}\nuse_{case}"], cwd=folder,
                              env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                              stderr=subprocess.PIPE, text=True, start_new_session=True) as shell:
            try:
                stdout, stderr = shell.communicate(timeout=TIMEOUT_S)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        return shell.returncode, stdout, stderr

    def compare(self, case):
        expected = status, stdout, stderr = self.use(case)
        if status == SKIPPED:
            self.skipTest("this machine or user may not do that")
        self.assertEqual(status, 0, stderr)
        self.assertIn(CASES[case], stdout)
        with self.subTest("preloaded"):
            self.assertEqual(self.use(case, LD_PRELOAD=self.library, CGMALLOC_MAX="4G"),
                             (status, stdout, stderr + (NO_BUDGET if case in OWN_MALLOC else "")))
        with self.subTest("under run"):
            run = [self.cli, "run", "--max", "4G", "--"]
            ledger = str(self.top / "ledger")
            self.assertEqual(self.use(case, run, CGMALLOC_LEDGER=ledger), expected)

    def test_no_case_was_overlooked(self):
        self.assertEqual(len(CASES), SCRIPT.count("\nuse_"))
        self.assertGreaterEqual(len(CASES), 40)


for name in CASES:
    setattr(DebianPrograms, f"test_{name}", lambda self, case=name: self.compare(case))
