"""Ledgers that belong to another user: read by root, shared with a group, or planted."""

import hashlib
import json
import os
import shutil

from harness import COMMAND, MIB, CommandTest

OWNER, OTHER, TEAM = 60001, 60002, 60003


def as_user(user, groups, *words):
    membership = f"--groups={groups}" if groups else "--clear-groups"
    return ["setpriv", f"--reuid={user}", f"--regid={user}", membership, "./cgmalloc", *words]


class Sharing(CommandTest):
    def setUp(self):
        super().setUp()
        self.folder.chmod(0o755)
        shutil.copy(COMMAND, self.folder)
        if os.geteuid() != 0 or self.spawn(as_user(OWNER, TEAM, "--version")).finish()[0] != 0:
            self.skipTest("only root can act as several users")
        self.home = self.folder / "home"
        self.home.mkdir(0o755)
        os.chown(self.home, OWNER, OWNER)
        self.ledger = self.home / "cgmalloc.ledger"
        self.environment["CGMALLOC_LEDGER"] = str(self.ledger)
        self.call(as_user(OWNER, TEAM, "create", "ci", "--max", "8M"))

    def share(self, mode):
        os.chown(self.ledger, -1, TEAM)
        self.ledger.chmod(mode)

    def assert_refused(self, command, **options):
        self.assertIn("another user", self.call(command, 125, **options).stderr)

    def fingerprint(self):
        status = self.ledger.stat()
        with self.ledger.open("rb") as file:
            return status.st_mtime_ns, status.st_blocks, hashlib.sha1(file.read(MIB)).digest()

    def test_a_new_ledger_is_private(self):
        self.assertEqual(self.ledger.stat().st_mode & 0o777, 0o600)
        self.assert_refused(as_user(OTHER, TEAM, "ls"))

    def test_root_reads_it_but_never_writes(self):
        before = self.fingerprint()
        self.assertEqual(self.get("ci", "memory.max"), str(8 * MIB))
        self.assertEqual(list(self.groups()), ["/", "/ci"])
        self.assertIn("ci", self.cgmalloc("top"))
        for words in ["create", "x"], ["set", "ci", "memory.max", "1M"], ["remove", "ci"]:
            self.assert_refused([COMMAND, *words])
        self.assertEqual(self.fingerprint(), before)

    def test_metrics_of_several_ledgers_can_go_to_one_collector(self):
        self.assertIn(f'cgmalloc_memory_max_bytes{{ledger="{self.ledger}",group="/ci"}} {8 * MIB}',
                      self.cgmalloc("metrics"))

    def test_top_follows_it(self):
        _, terminal = self.spawn_on_terminal([COMMAND, "top", "-d", "0.05"])
        terminal.expect("ci")
        self.call(as_user(OWNER, TEAM, "create", "newcomer"))
        terminal.expect("newcomer")

    def test_root_makes_no_ledger_in_a_users_place_and_follows_no_link_of_theirs(self):
        link = self.home / "link"
        self.assert_fails(["ls", "--ledger", link], 125, "No such file")
        link.symlink_to(self.folder / "target")
        os.lchown(link, OWNER, OWNER)
        self.assert_fails(["ls", "--ledger", link], 125, "symbolic link")
        self.assertFalse((self.folder / "target").exists())

    def test_a_damaged_one_is_named(self):
        os.truncate(self.ledger, MIB)
        self.assert_fails(["metrics"], 125, "truncated")

    def test_a_group_can_be_let_read(self):
        self.share(0o640)
        listing = json.loads(self.call(as_user(OTHER, TEAM, "ls", "--json")).stdout)
        self.assertEqual(listing["children"][0]["path"], "/ci")
        self.assert_refused(as_user(OTHER, TEAM, "create", "x"))
        self.assert_refused(as_user(OTHER, None, "ls"))

    def test_a_group_can_be_let_join(self):
        self.share(0o660)
        self.call(as_user(OTHER, TEAM, "create", "ci/other"))
        self.assertIn("/ci/other", self.groups())
        self.call(as_user(OTHER, TEAM, "ps"))
        self.assert_refused(as_user(OTHER, None, "create", "x"))
        self.assert_refused(as_user(0, None, "create", "x"))

    def test_one_that_anyone_may_write_is_refused(self):
        self.share(0o666)
        self.assert_refused(as_user(OTHER, TEAM, "create", "x"))
        self.assert_refused(as_user(OTHER, TEAM, "ls"))

    def test_one_that_could_be_planted_is_refused(self):
        self.share(0o660)
        for public in self.home, self.folder:
            public.chmod(0o1777)
            self.assert_refused(as_user(OTHER, TEAM, "create", "x"))
            self.assert_refused(as_user(OTHER, TEAM, "ls"))
            public.chmod(0o755)

    def test_root_can_share_one_in_a_public_directory(self):
        self.share(0o660)
        os.chown(self.ledger, 0, -1)
        self.home.chmod(0o1777)
        self.call(as_user(OTHER, TEAM, "create", "x"))
        before = self.fingerprint()
        self.assertIn("/x", self.groups())
        self.assertEqual(self.fingerprint(), before)

    def test_the_default_is_never_another_users(self):
        self.share(0o660)
        default = {"CGMALLOC_LEDGER": "", "XDG_RUNTIME_DIR": str(self.home)}
        self.assert_refused(as_user(OTHER, TEAM, "ls"), env=default)
        self.assert_refused([COMMAND, "ls"], env=default)
