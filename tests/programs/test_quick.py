"""Real programs give the same results on our malloc as on glibc's."""

import hashlib
import random
import shutil
import time

from harness import PYTHON, WITNESS, WORKLOADS, ProgramTest

COMPILER_INPUT = """
#include <map>
#include <string>
#include <vector>
int count_words(const std::vector<std::string> &words)
{
    std::map<std::string, int> counts;
    for (const auto &word : words)
        counts[word]++;
    return counts.size();
}
"""


class Witness(ProgramTest):
    def test_a_preload_that_did_not_load_is_noticed(self):
        settings = {"LD_PRELOAD": f"missing.so:{WITNESS}", "WITNESS_LOG": str(self.witness_log)}
        self.run_program(["true"], preloaded=False, settings=settings)
        self.assertEqual(self.witnessed("ours"), [("true", 0)])
        self.assertRaises(AssertionError, self.assert_served, "true")


class SameResults(ProgramTest):
    def test_python_with_threads_and_fork(self):
        output = self.assert_same_as_under_glibc([PYTHON, WORKLOADS / "containers.py"])
        child, parent = output.split()
        self.assertEqual(child, parent)

    def test_sqlite3(self):
        queries = (WORKLOADS / "queries.sql").read_text()
        output = self.assert_same_as_under_glibc(["sqlite3", "-bail", ":memory:"], queries)
        self.assertEqual(output.split()[-2:], ["16000", "ok"])

    def test_perl_threads(self):
        output = self.assert_same_as_under_glibc(["perl", WORKLOADS / "threads.pl"])
        self.assertRegex(output, "^36000 words")

    def test_gxx(self):
        command = ["g++", "-O1", "-S", "-x", "c++", "-o", "-", "-"]
        self.assertIn("count_words", self.assert_same_as_under_glibc(command, COMPILER_INPUT))
        self.assert_served("cc1plus")


class Git(ProgramTest):
    @staticmethod
    def history():
        """A fast-import stream of 200 commits, each a small edit to one of five files."""
        generator = random.Random(1)
        files = [[f"{generator.random()}\n" for _ in range(1500)] for _ in range(5)]
        for number in range(200):
            lines = files[number % len(files)]
            lines[generator.randrange(len(lines))] = f"edit {number}\n"
            text = "".join(lines)
            yield (
                f"commit refs/heads/main\ncommitter T <t@example.com> {number} +0000\ndata 0\n"
                f"M 644 inline file{number % len(files)}\ndata {len(text)}\n{text}\n"
            )

    def history_after_repack(self, preloaded):
        repository = "ours" if preloaded else "glibc"

        def git(*arguments, stdin=""):
            command = ["git", "-C", repository, *arguments]
            return self.run_program(command, preloaded, stdin=stdin).stdout

        (self.folder / repository).mkdir()
        git("init", "--bare")
        git("fast-import", stdin="".join(self.history()))
        git("repack", "-a", "-d", "-f", "--threads=4")
        git("fsck", "--strict", "--full")
        self.assertIn("in-pack: 600\npacks: 1\n", git("count-objects", "-v"))
        contents = git("log", "--patch", "main")
        return hashlib.sha256(contents.encode()).hexdigest()

    def test_repack_with_threads(self):
        self.assertEqual(self.history_after_repack(True), self.history_after_repack(False))
        self.assert_served("git")


class Redis(ProgramTest):
    FILL = """
    for i = 1, 5000 do
        redis.call('SET', 'text' .. i, string.rep(i, i % 900))
        redis.call('HSET', 'hash' .. i % 50, i, i * ARGV[1])
        redis.call('RPUSH', 'list' .. i % 7, i)
        redis.call('ZADD', 'ranks', i * ARGV[1] % 1009, i)
        if i % 3 == 0 then redis.call('UNLINK', 'text' .. i - 1) end
    end
    """

    def ask(self, *words):
        command = ["redis-cli", "-s", "redis.sock", *words]
        return self.run_program(command, preloaded=False, check=False).stdout.strip()

    def wait_for(self, server, text, *words):
        deadline = time.monotonic() + 60
        while text not in self.ask(*words):
            if server.poll() is not None:
                self.fail(f"the server ended: {server.communicate()}")
            self.assertLess(time.monotonic(), deadline, f"no '{text}' from {words}")
            time.sleep(0.02)

    def start_server(self, preloaded, dump):
        # One binary is both, and Debian's redis-tools has it without the service.
        binary = shutil.which("redis-server") or shutil.which("redis-check-rdb")
        self.assertIsNotNone(binary, "install redis-tools")
        options = "--port 0 --unixsocket redis.sock --enable-debug-command local --dbfilename"
        command = ["redis-server", *options.split(), dump, "--save", ""]
        server = self.start(command, preloaded, executable=binary)
        self.wait_for(server, "PONG", "PING")
        return server

    def shut_down(self, server):
        self.ask("SHUTDOWN", "NOSAVE")
        output = server.communicate(timeout=60)
        self.assertEqual(server.returncode, 0, output)

    def digests_around_a_save(self, preloaded):
        dump = "ours.rdb" if preloaded else "glibc.rdb"
        server = self.start_server(preloaded, dump)
        self.ask("EVAL", self.FILL, "0", "3")
        saved = self.ask("DEBUG", "DIGEST")
        self.assertEqual(self.ask("BGSAVE"), "Background saving started")
        self.ask("EVAL", self.FILL, "0", "5")
        self.wait_for(server, "rdb_bgsave_in_progress:0", "INFO", "persistence")
        self.assertIn("rdb_last_bgsave_status:ok", self.ask("INFO", "persistence"))
        changed = self.ask("DEBUG", "DIGEST")
        self.assertNotEqual(changed, saved)
        self.shut_down(server)

        server = self.start_server(preloaded, dump)
        self.assertEqual(self.ask("DEBUG", "DIGEST"), saved)
        self.shut_down(server)
        return saved, changed

    def test_a_background_save_holds_the_data_as_of_the_fork(self):
        self.assertEqual(self.digests_around_a_save(True), self.digests_around_a_save(False))
        self.assert_served("redis-server")
