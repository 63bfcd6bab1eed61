"""run: memory that bypasses malloc."""

import os
import shutil
import signal
from pathlib import Path

from harness import (MIB, PATIENCE_S, WORKLOAD, CommandTest, run, shell, state_of, wait_until,
                     with_a_child, workload)

KILLED = -signal.SIGKILL
SAMPLES = 2
PROBES = " wait map 1" * SAMPLES + " wait"  # For assert_survives_sampling.
IDLE = workload("say ready wait")


class Unmanaged(CommandTest):
    def await_unmanaged(self, group, mebibytes):
        wait_until(lambda: f"/{group}" in self.groups(), "the run has made its group")
        wait_until(lambda: self.unmanaged_mib(group) >= mebibytes, f"{mebibytes} MiB are seen")
        return self.unmanaged_mib(group)

    def await_settled(self, group, mebibytes):
        """A sample taken during a fork may be too high, but the next one must be right."""
        self.await_unmanaged(group, mebibytes)
        wait_until(lambda: mebibytes <= self.unmanaged_mib(group) < mebibytes + 4,
                   f"little more than {mebibytes} MiB are seen")

    def assert_survives_sampling(self, job, group, mebibytes):
        """The job holds that much and has come to PROBES, each of which a new sample must see."""
        for probes in range(SAMPLES):
            self.await_unmanaged(group, mebibytes + probes)
            job.proceed()
        self.await_unmanaged(group, mebibytes + SAMPLES)
        status, stderr = job.finish()
        self.assertEqual(status, 0)
        self.assertNotIn("killed", stderr)

    def events(self, group, file="memory.events"):
        events = self.table(group, file)
        return events["oom_kill"], events["oom_group_kill"]


class Sampling(Unmanaged):
    def assert_sampled(self, steps, mebibytes, program=(WORKLOAD,)):
        """Checks again after a further mapping, as the first match may date from the start-up."""
        job = self.start("-g job", [*program, *f"{steps} wait map 8 wait".split()])
        self.await_settled("job", mebibytes)
        job.proceed()
        self.await_settled("job", mebibytes + 8)
        return job

    def test_mappings_are_shown_but_our_heap_is_not_and_nothing_enters_the_counters(self):
        self.assert_sampled("malloc 24 map 8 map-shared 8 map-noreserve 8", 24)
        self.assert_mib(self.get("job", "memory.current"), 24, 27)

    def test_static_program_is_wholly_unmanaged(self):
        self.assert_sampled("malloc 24", 24, [WORKLOAD + "_static"])

    def test_program_that_left_the_ledger_is_wholly_unmanaged(self):
        leave = ["env", "-u", "CGMALLOC_LEDGER", "-u", "CGMALLOC_GROUP"]
        self.assert_sampled("malloc 24", 24, [*leave, WORKLOAD])

    def test_run_on_another_ledger_is_unmanaged(self):
        self.assert_sampled("malloc 24", 24, run("--ledger other", [WORKLOAD]))

    def test_pages_shared_after_fork_count_once(self):
        self.assert_sampled("map 16 fork 3 map 8", 24)

    def test_memory_lent_by_vfork_counts_once(self):
        lender = workload("map 24 say ready vfork")
        job = self.start("-g job --max 32M", shell(
            "mkfifo hold; {} <hold & exec 3>hold; {}", lender, workload(PROBES)))
        job.line()
        self.assert_survives_sampling(job, "job", 24)

    def test_nested_runs_count_once(self):
        inner = run("-g in", workload("map 16 say ready wait"))
        job = self.start("-g job", shell("exec 3<&0; {} <&3 & {}", inner,
                                         workload("map 8 say ready wait")))
        job.line()
        job.line()
        self.await_unmanaged("job/in", 16)
        self.await_settled("job", 24)

    def test_so_does_a_sleeping_process_in_one_when_its_parent_ends(self):
        job = self.start("-g job", run("", shell(
            "mkfifo hold; while :; do ({} <>hold & read line); done", workload("map 16 wait"))))
        for count in range(1, 7):
            self.await_unmanaged("job", 16 * count)
            job.proceed()
        self.await_unmanaged("job", 16 * 7)
        self.assertLess(int(self.get("job", "memory.total_peak")), (16 * 7 + 12) * MIB)

    def test_report_ends_with_the_run(self):
        self.cgmalloc("create", "job")
        self.assert_sampled("map 8", 8).finish()
        self.assertEqual(self.unmanaged_mib("job"), 0)


class Killing(Unmanaged):
    def setUp(self):
        super().setUp()
        self.cgmalloc("create", "ci")

    def test_runaway_is_killed_and_the_reason_given(self):
        status, stderr = self.start("-g ci/job --max 32M", workload("map 99 wait")).await_end()
        self.assertEqual(status, KILLED)
        self.assertRegex(stderr, r"killed cli_workload \(pid \d+\), which held [\d.]+M: /ci/job is "
                                 r"over its memory.max of 32M, with a total of [\d.]+M; "
                                 r"its command line was: \S*cli_workload map 99 wait\n"
                                 r"cgmalloc: peak of /ci/job")
        self.assertEqual(self.events("ci"), (1, 0))

    def test_malloc_and_unmanaged_memory_add_up(self):
        job = self.start("-g job --max 64M", workload("malloc 56 wait map 24 wait"))
        self.assertEqual(job.line(), "got 56")
        job.proceed()
        self.assertEqual(job.await_end()[0], KILLED)

    def test_lowering_an_ancestors_max_kills(self):
        job = self.start("-g ci/job", workload("map 48 say ready wait"))
        job.line()
        self.cgmalloc("set", "ci", "memory.max", "16M")
        status, stderr = job.await_end()
        self.assertEqual(status, KILLED)
        self.assertIn("/ci is over its memory.max of 16M", stderr)

    def test_refusal_is_no_licence_to_map_more(self):
        job = self.start("-g job --max 64M", workload("malloc 99 map 2 wait map 16 wait"))
        self.await_unmanaged("job", 2)
        job.proceed()
        self.assertEqual(job.await_end()[0], KILLED)

    def test_lowering_max_below_malloc_usage_kills_too(self):
        job = self.start("-g job", workload("malloc 32 wait"))
        job.line()
        self.cgmalloc("set", "job", "memory.max", "1M")
        self.assertEqual(job.await_end()[0], KILLED)

    def test_mapping_that_was_charged_explicitly_counts_once(self):
        job = self.start("-g job --max 48M", workload("charge 40 map 40 say ready" + PROBES))
        job.line()
        self.assert_survives_sampling(job, "job", 40)

    def test_count_only_kills_nobody(self):
        job = self.start("-g job --max 8M --count-only", workload("map 32 say ready" + PROBES))
        job.line()
        self.assert_survives_sampling(job, "job", 32)

    def test_count_only_reports_what_would_have_been_killed(self):
        job = self.start("-g job --max 8M --count-only", workload("map 32 say ready wait"))
        job.line()
        self.await_unmanaged("job", 32)
        wait_until(lambda: self.table("job", "memory.events")["max"] == 1, "it is counted")
        status, stderr = job.finish()
        self.assertEqual(status, 0)
        self.assertRegex(stderr, r"^cgmalloc: /job hit its memory.max of 8M \(peak 3[\d.]+M\), "
                                 r"which is only counted\n$")

    def start_pair(self, options, first, second):
        """Starts the second once the first has printed a line, and prints both statuses."""
        return self.start(options, shell(
            "exec 3<&0; mkfifo go; {} <&3 >go & read line <go; {}; echo $?; wait $!; echo $?",
            workload(first), workload(second)))

    def test_largest_process_alone_is_killed(self):
        job = self.start_pair("-g ci --max 64M", "map 20 say go wait", "map 60 wait")
        self.assertEqual(job.line(), "137")
        job.proceed()
        self.assertEqual(job.line(), "0")
        self.assertEqual(self.events("ci"), (1, 0))

    def test_as_many_are_killed_as_it_takes_and_no_more(self):
        job = self.start("-g ci/job", shell(
            "exec 3<&0; for i in 1 2 3 4 5 6; do {} <&3 & done; wait", workload("map 20 wait")))
        self.await_unmanaged("ci/job", 120)
        self.cgmalloc("set", "ci", "memory.max", "44M")
        wait_until(lambda: int(self.get("ci", "memory.total")) < 48 * MIB, "the rest fits")
        self.assertEqual(job.finish()[1].count("killed"), 4)

    def test_oom_score_adj_makes_a_smaller_process_the_victim(self):
        job = self.start_pair("--max 64M", "adjust 900 map 20 say go wait", "map 52 wait")
        wait_until(lambda: self.events("/")[0] > 0 and self.total_mib("") < 60, "one has died")
        job.proceed()
        self.assertEqual([job.line(), job.line()], ["0", "137"])

    def test_orphan_in_its_own_session_is_still_ours(self):
        job = self.start("--max 16M", shell("exec 3<&0; (setsid {} <&3 & echo $!); read line",
                                            workload("map 48 wait")))
        orphan = job.line()
        wait_until(lambda: state_of(orphan) == "Z", "the orphan is killed")
        self.assertIn(f"(pid {orphan})", job.finish()[1])

    def test_adopted_orphan_is_killed_only_if_the_command_started_it(self):
        os.mkfifo(self.folder / "go")
        orphan = "(setsid {} <&3 >/dev/null 2>&1 & echo $!)"
        same_group = ["env", "CGMALLOC_GROUP=/job"]
        # The helper is older than the run, and orphans a larger process once the job has begun.
        command = shell(f"echo >go; read line <go; {orphan}; read line", workload("map 48 wait"))
        job = self.spawn(shell(f"exec 3<&0; (read line <go; {orphan}; echo >go) & exec {{}}",
                               [*same_group, *workload("map 96 wait")],
                               run("-g job --max 16M --oom-group", command)))
        stranger, ours = job.line(), job.line()
        self.assertEqual(job.wait(PATIENCE_S), KILLED)
        wait_until(lambda: state_of(ours) == "Z", "the command's orphan is killed")
        self.assertNotEqual(state_of(stranger), "Z")

    def assert_daemon_without_environment_is_killed(self, wrap):
        os.mkfifo(self.folder / "alive")
        daemon = shell("(setsid {} <&3 >&4 &)", workload("map 48 wait"))
        command = shell("exec 3<&0; env -i {} 4>alive & cat alive", daemon)
        status, stderr = self.spawn(wrap(run("--max 16M", command))).await_end()
        self.assertEqual(status, 0)
        self.assertIn("killed cli_workload", stderr)

    def test_daemon_without_environment_is_killed_by_a_run_that_had_children(self):
        self.assert_daemon_without_environment_is_killed(with_a_child)

    def test_daemon_without_environment_is_killed_by_process_1(self):
        self.assert_daemon_without_environment_is_killed(self.as_process_1)

    def test_oom_group_kills_every_descendant_and_no_one_else(self):
        library = os.environ["CGM_TEST_LIBRARY"]
        member = self.spawn(IDLE, env={"CGMALLOC_GROUP": "/ci", "LD_PRELOAD": library})
        self.cgmalloc("set", "ci", "memory.max", "16M")
        self.cgmalloc("set", "ci", "memory.oom.group", "1")
        member.line()
        # The shell's earlier child becomes the run's child, but is no part of the job.
        job = self.spawn(shell("exec 3<&0; {} <&3 >/dev/null 2>&1 & echo $!; exec {}",
                               workload("wait"), run("-g ci", shell(
                                   "{}; :", workload("fork 2 map 48 wait")))))
        bystander = job.line()
        self.assertEqual(job.wait(PATIENCE_S), KILLED)
        self.assertEqual(self.events("ci", "memory.events.local"), (4, 1))
        self.assertNotEqual(state_of(bystander), "Z")
        self.assertEqual(member.finish(), (0, ""))
        self.assertIn("/ci ran out of memory and has memory.oom.group set", job.finish()[1])

    def test_under_a_shared_limit_only_the_offenders_run_kills(self):
        self.cgmalloc("set", "ci", "memory.max", "48M")
        for innocents, offenders in [("ci/a", "ci/b"), ("ci", "ci")]:
            innocent = self.start(f"-g {innocents}", workload("map 4 say ready" + PROBES))
            self.await_unmanaged("ci", 4)
            offender = self.start(f"-g {offenders}", workload("map 99 wait"))
            self.assertEqual(offender.await_end()[0], KILLED)
            self.assert_survives_sampling(innocent, "ci", 4)

    def test_oom_group_on_an_ancestor_takes_its_other_runs_too(self):
        self.cgmalloc("create", "ci/all", "--max", "16M", "--oom-group")
        sibling, outsider = (self.start(f"-g {group}", IDLE) for group in ["ci/all/a", "ci/b"])
        sibling.line()
        outsider.line()
        offender = self.start("-g ci/all/b", workload("map 48 wait"))
        self.assertEqual([offender.await_end()[0], sibling.await_end()[0]], [KILLED] * 2)
        self.assertEqual(outsider.finish(), (0, ""))
        self.assertEqual(self.events("ci/all"), (2, 1))

    def test_nested_run_enforces_the_outer_limit_once(self):
        job = self.start("-g ci/out --max 16M", run("", workload("map 48 wait")))
        status, stderr = job.await_end()
        self.assertEqual((status, stderr.count("killed")), (KILLED, 1))
        self.assertEqual(self.events("ci"), (1, 0))


class ForkedWorkers(Unmanaged):
    def start_after(self, options, first, then):
        """Takes the further steps once a sample has seen the first."""
        job = self.start(f"-g job {options}", workload(f"{first} map 4 wait {then} wait"))
        self.await_unmanaged("job", 4)
        job.proceed()
        return job

    def await_ready(self, job):
        while (line := job.line()) != "ready":
            self.assertNotEqual(line, "")

    def assert_a_copy_is_killed(self, job):
        """The parent holds as much as a worker, so it may be the one."""
        wait_until(lambda: self.events("/")[0] > 0, "a process is killed")
        self.assertIn("killed cli_workload", job.finish()[1])

    def assert_counts_once(self, first, then):
        job = self.start_after("--max 128M", first, f"{then} say ready wait map 6")
        self.await_ready(job)
        job.proceed()
        wait_until(lambda: 109 < int(self.get("job", "memory.total")) / MIB < 116, "it counts once")
        self.assertEqual(self.events("job"), (0, 0))

    def test_workers_that_write_to_inherited_objects_count(self):
        self.assert_a_copy_is_killed(
            self.start_after("--max 128M", "malloc 100", "worker 1 write 100 " * 2))

    def test_what_workers_keep_of_what_the_parent_freed_counts(self):
        job = self.start_after("--max 128M", "", "malloc 100 fork 1 free 100 malloc 100")
        self.assertEqual(job.line(), "got 100")
        if (line := job.line()).startswith("refused"):
            self.assertLess(int(line.split()[1]), 32)
        else:
            self.assert_a_copy_is_killed(job)

    def test_copies_of_many_small_workers_add_up(self):
        job = self.start_after("", "malloc 8", "worker 1 write 8 " * 10 + "say ready")
        self.await_ready(job)
        self.await_unmanaged("job", 70)

    def test_copies_of_small_workers_show_although_the_charges_have_swung(self):
        job = self.start_after("", "malloc 16", "worker 3 write 16 malloc 64 free 64 " * 6)
        self.await_unmanaged("job", 64)
        self.assertEqual(job.finish()[0], 0)

    def test_inherited_heap_that_is_still_shared_counts_once(self):
        self.assert_counts_once("malloc 100", "fork 4")

    def test_fragmented_heap_that_workers_share_counts_once(self):
        self.assert_counts_once("pin 100", "fork 4")

    def test_worker_that_is_only_refused_is_not_killed(self):
        job = self.start_after("--max 128M", "malloc 16", "worker 1 malloc 200")
        self.assertEqual(job.line(), "got 16")
        self.assertRegex(job.line(), "^refused 10")
        self.assertNotIn("killed", job.finish()[1])


class BareKernel(Unmanaged):
    """No kcmp, no pidfds, and no huge pages."""

    def start(self, options, command):
        return self.spawn([*workload("bare"), *run(options, command)])

    test_memory_lent_by_vfork_counts_once = Sampling.test_memory_lent_by_vfork_counts_once

    def test_pages_shared_after_fork_count_once(self):
        self.start("-g job", workload("map 32 fork 1 map 8 wait"))
        self.await_settled("job", 40)

    def test_our_heap_is_still_not_unmanaged(self):
        job = self.start("-g job --max 128M", workload("malloc 200" + PROBES))
        self.assertRegex(job.line(), "^refused 12")
        self.assert_survives_sampling(job, "job", 0.01)

    def test_heap_that_looks_like_ours_is_still_stopped(self):
        job = self.start("--max 16M", workload("map-noreserve 99 wait"))
        self.assertEqual(job.await_end()[0], KILLED)


class Sanitizers(Unmanaged):
    """Their own malloc cannot follow ours, and their shadow mappings span terabytes."""

    def assert_sampled_without_the_preload(self, sanitizer):
        source = Path(__file__).resolve().with_name("workload.c")
        build = ["cc", "-D_GNU_SOURCE", f"-fsanitize={sanitizer}", f"-I{source.parents[2]}/include",
                 "-o", "program", source]
        # Older sanitizers fail at start where addresses are randomised with many bits.
        program = ["setarch", "-R", "./program"]
        if any(not shutil.which(step[0]) or self.spawn(step).finish()[0] != 0
               for step in [build, program]):
            self.skipTest(f"-fsanitize={sanitizer} does not work here")

        job = self.start("-g job --max 128M", ["env", "-u", "LD_PRELOAD", *program,
                                               *"malloc 4 wait malloc 200 wait".split()])
        self.assertEqual(job.line(), "got 4")
        self.assertLess(self.await_unmanaged("job", 4), 128)
        job.proceed()
        self.assertEqual(job.await_end()[0], KILLED)

    def test_address_sanitizer(self):
        self.assert_sampled_without_the_preload("address")

    def test_thread_sanitizer(self):
        self.assert_sampled_without_the_preload("thread")
