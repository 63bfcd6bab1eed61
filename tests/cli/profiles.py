"""What the tests of profiles share."""

import os
from pathlib import Path

from harness import COMMAND, CommandTest

PROFILED = os.environ["CGM_TEST_PROFILED"]
PLUGINS = [str(Path(PROFILED).with_name(f"libcli_profiled_plugin_{name}.so")) for name in "ab"]
EXACT = {"CGMALLOC_PROFILE": "prof", "CGMALLOC_PROFILE_INTERVAL": "1"}


class ProfileTest(CommandTest):
    def profile(self, *options, folder="prof", status=0):
        """Returns stdout and stderr."""
        job = self.spawn([COMMAND, "profile", folder, *options])
        output, errors = (text.decode() for text in job.communicate(timeout=60))
        self.assertEqual(job.returncode, status, errors)
        return output, errors

    def held(self, *options, **more):
        """The bytes of each innermost function."""
        totals = {}
        for line in self.profile("--format", "folded", *options, **more)[0].splitlines():
            stack, size = line.rsplit(" ", 1)
            name = stack.split(";")[-1]
            totals[name] = totals.get(name, 0) + int(size)
        return totals

    def start_tenants(self):
        program = self.folder / "tenants"
        program.write_bytes(Path(PROFILED).read_bytes().replace(b"to_be_edited", b"odd<b>&;name"))
        program.chmod(0o755)
        job = self.spawn([program, "tenants"], env=EXACT)
        self.assertEqual(job.line(), "ready")
        return job
