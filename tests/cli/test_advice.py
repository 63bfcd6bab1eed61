"""run: refusals as they happen, neighbours, advice, and the suggested max."""

import json
import os
import re
import signal
import time

from harness import (COMMAND, MIB, CommandTest, concurrently, read_some, run, shell, wait_until,
                     workload)


class Log(CommandTest):
    def test_refusals_are_logged_while_the_command_runs_but_not_each_one(self):
        started = time.monotonic()
        job = self.start("--max 16M", workload("reserve 99 wait " * 40))
        self.assertRegex(read_some(job.stderr.fileno()).decode(),
                         r"asked for 99M more: 1 allocation was refused\n$")
        for _ in range(38):
            job.proceed()
            job.line()
            time.sleep(0.01)
        later = ""
        while "39 allocations were refused so far" not in later:
            later += read_some(job.stderr.fileno()).decode()
        self.assertLessEqual(later.count("\n"), (time.monotonic() - started) / 2)
        self.assertIn("40 allocations were refused", job.finish()[1])

    def test_a_process_that_starts_during_a_sample_is_seen_though_all_above_it_sleep(self):
        for _ in range(3):
            job = self.start("--max 400M", workload(f"say up wait {'run ' * 100} say deep "
                                                    f"{'run ' * 30} wait reserve 999"))
            job.line()
            job.send_signal(signal.SIGSTOP)  # So that the next sample has many to read.
            job.proceed()
            job.line()
            job.send_signal(signal.SIGCONT)
            self.assertIn("asked for 999M more", job.finish()[1])

    def test_what_was_logged_is_not_said_again(self):
        job = self.start("--max 16M", workload("reserve 99 wait"))
        self.assertIn(b"refused", read_some(job.stderr.fileno()))
        self.assertNotIn("refused", job.finish()[1])


class Neighbours(CommandTest):
    def setUp(self):
        super().setUp()
        self.cgmalloc("create", "ci", "--max", "100M")

    def hold(self, name, mebibytes, more=""):
        job = self.start(f"-g ci/{name}", workload(f"map {mebibytes} say up wait {more}"))
        job.line()
        wait_until(lambda: self.unmanaged_mib(f"ci/{name}") >= mebibytes, f"{name} is seen")
        return job

    def test_each_job_names_the_largest_other_one(self):
        small, hog = self.hold("small", 5), self.hold("hog", 60)
        refused = self.hold("refused", 20, "reserve 50 wait")
        refused.proceed()
        self.assertEqual(refused.line(), "refused 0")
        self.assertIn("other run under /ci was /ci/hog", small.finish()[1])
        logged = ""
        while "other run" not in logged:
            logged += read_some(refused.stderr.fileno()).decode()
        self.assertRegex(logged, r"other run under /ci was /ci/hog, which held 6\d\S+ "
                                 rf"'\S+ map 60 say up wait' \(pid {hog.pid}\)")
        self.assertRegex(hog.finish()[1], r"other run under /ci was /ci/refused, which held \d")
        self.assertRegex(refused.finish()[1], "^cgmalloc: try --wait or --pace for all of these")

    def test_a_job_that_is_killed_names_its_neighbour(self):
        other = self.hold("other", 30)
        status, stderr = self.start("-g ci/job", workload("map 90 wait")).await_end()
        self.assertEqual(status, -signal.SIGKILL)
        self.assertIn("other run under /ci was /ci/other", stderr)
        other.finish()

    def test_waiting_for_one_counts_in_memory_pressure(self):
        holder = self.start("-g ci/holder --max 80M", workload("say up wait"))
        holder.line()
        self.assertRegex(self.get("ci", "memory.pressure"), r"^some .* total=0\n")
        waiter = self.start("-g ci/waiter --wait --max 80M", ["true"])
        wait_until(lambda: " total=0\n" not in self.get("ci", "memory.pressure"), "time is lost")
        self.assertRegex(self.get("ci/holder", "memory.pressure"), r"^some .* total=0\n")
        self.assertEqual((holder.finish()[0], waiter.finish()[0]), (0, 0))

    def test_neither_a_run_around_it_nor_one_inside_is_a_neighbour(self):
        stderr = self.call(run("-g ci/outer", run("", workload("malloc 200")))).stderr
        self.assertIn("/ci hit its memory.max", stderr)
        self.assertNotIn("other run", stderr)


class Advice(CommandTest):
    def advice(self, options, command):
        stderr = self.start(options, command).finish()[1]
        self.assertRegex(stderr, "refused|killed")
        return "".join(re.findall("^cgmalloc: try (.*)", stderr, re.M))

    def test_a_suggested_command_can_be_pasted(self):
        name = "it's a \\ $(job) \"*\" \u202e"
        ledger = str(self.folder / "my ledger")
        self.cgmalloc("create", "--ledger", ledger, name, "--max", "16M")
        stderr = self.call([COMMAND, "run", "--ledger", ledger, "-g", name,
                            *workload("malloc 20")]).stderr
        self.call(["/bin/bash", "-c", stderr.partition("a larger limit: ")[2]],
                  env={"PATH": os.path.dirname(COMMAND), "LC_ALL": "C.UTF-8"})
        self.assertEqual(self.cgmalloc("get", "--ledger", ledger, name, "memory.max"),
                         f"{24 * MIB}\n")

    def test_so_can_the_one_for_the_profile(self):
        stderr = self.call([COMMAND, "run", "--max", "16M", "--profile", "-my samples",
                            *workload("malloc 20")]).stderr
        self.assertIn("for more: cgmalloc profile './-my samples' --at ", stderr)

    def test_pacing_is_not_suggested_where_nothing_would_make_room(self):
        for steps in ["malloc 25 run malloc 30", "malloc 10 run run malloc 99"]:
            self.assertRegex(self.advice("--max 48M", workload(steps)), "^a larger --max")

    def test_nothing_is_suggested_for_a_request_that_no_budget_could_meet(self):
        self.assertEqual(self.advice("--max 16M", workload("reserve 100000000")), "")

    def test_the_limit_of_an_outer_run_is_not_one_to_set(self):
        self.assertEqual(self.advice("-q -g out --max 16M", run("", workload("malloc 20"))),
                         "a larger --max for the run that made /out")


class Suggestion(CommandTest):
    def assert_suggests(self, options, command, least_mib):
        suggested = self.report(options, command)["suggested_max"]
        self.assert_mib(suggested, least_mib, least_mib * 1.5)
        self.call(run(f"--fail-if-hit --max {suggested}", command))

    def test_it_covers_both_kinds_of_memory(self):
        self.assert_suggests("", workload("malloc 30 map 30"), 60)

    def test_it_covers_blocks_that_are_never_touched(self):
        self.assert_suggests("--count-only --max 16M", workload("reserve 200"), 200)
        self.cgmalloc("create", "ci")
        self.assert_suggests("-g ci", workload("reserve 200"), 200)

    def test_such_a_block_must_fit_beside_what_was_mapped_before_it(self):
        job = self.start("-g job --report r.json", workload("map 40 wait reserve 40 map 4 wait"))
        self.await_total(40)
        job.proceed()
        self.await_total(44)
        job.finish()
        self.assert_mib(json.loads((self.folder / "r.json").read_text())["suggested_max"], 82, 120)

    def test_but_not_with_resident(self):
        self.assertIn("never touched, which --resident would not count",
                      self.call(run("-s", workload("reserve 200"))).stderr)
        report = self.report("--resident", workload("reserve 200 map 20"))
        self.assert_mib(report["suggested_max"], 20, 30)

    def test_the_summary_prints_the_same_number(self):
        job = self.start("-g job -s --report r.json", concurrently(3, workload("map 20 wait")))
        wait_until(lambda: self.total_mib() >= 60, "all are up")
        stderr = job.finish()[1]
        suggested = json.loads((self.folder / "r.json").read_text())["suggested_max"] // MIB
        self.assertIn(suggested, range(68, 96))
        self.assertIn(f"cgmalloc: suggested: --max {suggested}M\n", stderr)

    def test_a_job_that_was_stopped_short_gets_none(self):
        self.assertIsNone(self.report("--max 16M", workload("malloc 20"))["suggested_max"])
        self.assertIsNone(self.report("", shell("exit 3"), 3)["suggested_max"])
        self.assertIn("no --max can be suggested: the command failed",
                      self.call(run("-s", ["false"]), 1).stderr)

    def test_a_service_that_is_told_to_end_gets_one(self):
        job = self.start("-s", workload("malloc 20 wait"))
        job.line()
        job.terminate()
        self.assertRegex(job.await_end()[1], r"suggested: --max (2\d|30)M")
