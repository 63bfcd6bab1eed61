"""Profiles in other people's tools."""

import re
import shutil
import subprocess

from profiles import PROFILED, ProfileTest


class Pprof(ProfileTest):
    def pprof(self, *options):
        return subprocess.run(
            ["go", "tool", "pprof", *options, "out.gz"], cwd=self.folder, env=self.environment,
            check=True, capture_output=True, text=True,
        ).stdout

    def test_go_opens_it_and_filters_it_by_group(self):
        if shutil.which("go") is None:
            self.skipTest("go is not installed")
        self.start_tenants()
        self.profile("--format", "pprof", "--output", "out.gz")

        held = self.pprof("-top", "-tagfocus=group=^/acme$")
        self.assertRegex(held, r"\n +4(MB|096kB) .* grower\n")
        self.assertNotIn("third", held)
        ever = self.pprof("-top", "-tagfocus=group=^/acme$", "-sample_index=alloc_space")
        self.assertRegex(ever, r"\n +8(MB|192kB) .* first\n")

        raw = self.pprof("-raw")
        types = "alloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes"
        notes = subprocess.check_output(["readelf", "--notes", PROFILED], text=True)
        self.assertIn(types, raw)
        self.assertIn(re.search(r"Build ID: (\w+)", notes)[1], raw)
