"""Many runs on one machine: --wait, --min, kill, and what outlives a command."""

import signal

from harness import (COMMAND, MIB, PATIENCE_S, WORKLOAD, CommandTest, read_some, run, shell,
                     state_of, wait_until, workload)

KILLED = -signal.SIGKILL
HOLD = workload("say up wait")


class RunnerTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.cgmalloc("create", "ci", "--max", "100M")

    def hold(self, options, command=HOLD):
        job = self.start(options, command)
        self.assertEqual(job.line(), "up")
        return job

    def enqueue(self, options):
        """Returns once the run has said that it waits."""
        job = self.start(f"--wait {options}", HOLD)
        job.said = read_some(job.stderr.fileno()).decode()
        self.assertIn("waiting until", job.said)
        return job

    def leave_daemon(self, options, steps, program=WORKLOAD):
        """The daemon reads the job's input. Returns the job and its pid, once the run has ended."""
        job = self.start(options, shell(
            "rm -f up; mkfifo up; exec 3<&0; setsid {} <&3 >up 2>&1 & read line <up; echo $!",
            [program, "say", "up", *steps.split()]))
        pid = job.line()
        self.assertEqual(job.wait(PATIENCE_S), 0)
        return job, pid

    def await_death(self, pid):
        wait_until(lambda: state_of(pid) == "Z", "the process has ended")


class Queue(RunnerTest):
    def started(self):
        return {each["group"] for each in self.processes()}

    def test_run_starts_once_its_max_fits_and_says_what_it_waits_for(self):
        first = self.hold("-g ci --max 30M")
        self.hold("-g ci --max 30M --wait")
        third = self.enqueue("-g ci/third --max 50M")
        self.assertEqual(third.said, "cgmalloc: waiting until 50M fits under the memory.max of "
                                     "/ci, 100M: 2 running and 0 waiting ahead have claimed 60M\n")
        self.assertNotIn("/ci/third", self.started())
        first.finish()
        self.assertEqual(third.line(), "up")

    def test_small_run_does_not_overtake_a_large_one(self):
        first = self.hold("-g ci --max 40M")
        large = self.enqueue("-g ci --max 90M")
        small = self.enqueue("-g ci/small --max 20M")
        first.finish()
        self.assertEqual(large.line(), "up")
        self.assertNotIn("/ci/small", self.started())
        large.finish()
        self.assertEqual(small.line(), "up")

    def test_queue_survives_the_death_of_a_waiter_and_of_a_holder(self):
        holder = self.hold("-g ci --max 80M")
        waiters = [self.enqueue("-g ci --max 80M") for _ in range(3)]
        waiters[0].kill()
        waiters[1].terminate()
        self.assertEqual(waiters[1].wait(PATIENCE_S), -signal.SIGTERM)
        holder.kill()
        self.assertEqual(waiters[2].line(), "up")

    def test_runs_that_come_at_once_never_overfill_it(self):
        alone = shell("mkdir busy && sleep .01 && rmdir busy")
        jobs = [self.start("-q --wait -g ci --max 60M", alone) for _ in range(24)]
        self.assertEqual([job.finish() for job in jobs], [(0, "")] * 24)

    def test_queue_under_a_smaller_limit_does_not_hold_up_the_rest(self):
        self.cgmalloc("create", "ci/team", "--max", "40M")
        self.hold("-g ci/team --max 40M")
        for _ in range(3):
            self.assertIn("/ci/team", self.enqueue("-g ci/team --max 40M").said)
        self.hold("--wait -g ci --max 60M")

    def test_nested_run_waits_only_for_those_in_the_same_job(self):
        outer = self.hold("--wait -g ci --max 100M",
                          shell("echo up; read line; {}", run("--wait --max 100M", HOLD)))
        self.enqueue("-g ci --max 100M")
        outer.proceed()
        self.assertEqual(outer.line(), "up")

    def test_run_that_names_the_group_of_a_queued_one_does_not_jump_the_queue(self):
        holder = self.hold("-g ci --max 80M")
        first, second = [self.enqueue("-g ci/test --max 60M") for _ in range(2)]
        holder.finish()
        self.assertEqual(first.line(), "up")
        self.assertEqual(self.started(), {"/ci/test"})
        first.finish()
        self.assertEqual(second.line(), "up")

    def test_run_that_can_never_fit_fails_at_once_or_when_the_limit_falls(self):
        self.assert_fails(run("--wait -g ci --max 101M", ["true"])[1:], 125, "can never fit", "/ci")
        self.assert_fails(run("--wait -g ci", ["true"])[1:], 125, "--wait needs a --max")
        self.hold("-g ci --max 30M")
        waiter = self.enqueue("-g ci --max 80M")
        self.cgmalloc("set", "ci", "memory.max", "70M")
        self.assertEqual(waiter.await_end()[0], 125)


class Protection(RunnerTest):
    def hog(self, steps, options=""):
        job = self.start(f"-g ci/hog {options}", workload(f"{steps} say up wait"))
        while job.line() != "up":
            self.assertIsNone(job.poll())
        step, mebibytes = steps.split()
        self.await_total(0 if step == "reserve" else int(mebibytes), "ci/hog")
        return job

    def test_request_within_min_costs_the_largest_offender_a_process(self):
        modest = self.hold("-g ci/modest", workload("map 8 say up wait"))
        for steps in "malloc 75", "map 75", "reserve 85":
            hog = self.hog(steps)
            result = self.call(run("-g ci/small --max 50M --min 50M", workload("malloc 40")))
            self.assertEqual(result.stdout, "got 40\n")
            self.assertIn("/ci/hog", result.stderr)
            status, stderr = hog.await_end()
            self.assertEqual(status, KILLED)
            self.assertIn("/ci/small needs the room within its memory.min", stderr)
        self.assertEqual(modest.finish()[0], 0)

    def test_job_within_min_is_not_the_victim_though_it_is_larger(self):
        hog = self.hog("map 40")
        self.hold("-g ci/small --min 80M", workload("climb 70 say up wait"))
        self.assertEqual(hog.await_end()[0], KILLED)

    def test_request_beyond_min_or_its_own_max_is_refused(self):
        hog = self.hog("malloc 75")
        for options in "--min 10M", "--min 50M --max 10M":
            self.assertRegex(self.call(run(f"-g ci {options}", workload("malloc 40"))).stdout,
                             "^refused")
        self.assertEqual(hog.finish()[0], 0)

    def test_neighbour_within_its_own_min_is_no_offender(self):
        other = self.hog("map 75", "--min 90M")
        result = self.call(run("-g ci --min 50M", workload("malloc 40")))
        self.assertRegex(result.stdout, "^refused")
        self.assertEqual(other.finish()[0], 0)

    def test_run_is_no_offender_for_the_runs_nested_in_it(self):
        inner = run("", workload("malloc 35 say up wait"))
        outer = self.start("-g ci/outer", shell("exec 3<&0; {} <&3 & {}; wait", inner, inner))
        self.assertEqual(sorted(outer.line() for _ in range(4)), ["got 35"] * 2 + ["up"] * 2)
        result = self.call(run("-g ci --min 50M", workload("malloc 40")))
        self.assertEqual(result.stdout, "got 40\n")
        self.assertEqual(self.table("ci", "memory.events")["oom_kill"], 1)

    def test_run_that_starts_beside_another_counts_it_once(self):
        self.hog("malloc 70")
        self.call(run("-g ci/small", ["true"]))
        self.assertLess(int(self.get("ci", "memory.total_peak")), 80 * MIB)


class Kill(RunnerTest):
    def test_it_ends_a_job_with_its_daemons_and_spares_the_neighbour(self):
        neighbour = self.hold("-g ci/other")
        job = self.start("-g ci/job --report report.json", shell(
            "exec 3<&0; setsid {} <&3 & echo $!; while :; do sleep 99 & sleep .01; done",
            [WORKLOAD + "_static", "wait"]))
        pid = job.line()
        self.cgmalloc("kill", "ci/job")
        self.assertEqual(state_of(pid), "Z")
        self.assertEqual(job.await_end()[0], KILLED)
        self.assertTrue((self.folder / "report.json").exists())
        self.assertEqual({each["group"] for each in self.processes()}, {"/ci/other"})
        self.assertEqual(neighbour.finish()[0], 0)

    def test_it_reaches_what_outlived_its_run_and_runs_that_wait(self):
        _, pid = self.leave_daemon("-g ci/job", "wait", WORKLOAD + "_static")
        self.hold("-g ci --max 80M")
        waiter = self.enqueue("-g ci --max 80M")
        self.cgmalloc("kill", "ci")
        self.assertEqual(state_of(pid), "Z")
        self.assertEqual(waiter.wait(PATIENCE_S), KILLED)
        self.cgmalloc("kill", "ci")
        self.assertEqual(self.get("ci", "memory.max"), str(100 * MIB))

    def test_job_that_is_only_just_starting(self):
        for number in range(20):
            job = self.start(f"-g ci/job{number} --max 50M", workload("wait"))
            kill = [COMMAND, "kill", f"ci/job{number}"]
            self.call(shell("until {} 2>/dev/null; do :; done", kill))
            self.assertEqual(job.wait(PATIENCE_S), KILLED)

    def test_signal_by_name_or_number(self):
        for name in "TERM", "sigterm", "15":
            job = self.hold("-g ci")
            self.cgmalloc("kill", "ci", "--signal", name)
            self.assertEqual(job.await_end()[0], -signal.SIGTERM)

    def test_tenant_inside_a_process_is_stopped(self):
        job = self.hold("-g ci/server", workload("tenant 0 say up wait reserve 30"))
        self.assert_fails(["kill", "ci/server/tenant", "-s", "TERM"], 1, "no process of its own")
        self.cgmalloc("kill", "ci/server/tenant")
        job.proceed()
        self.assertEqual(job.line(), "refused 0")

    def test_bad_input(self):
        self.assert_fails(["kill", "/"], 1, "it is the root")
        self.assert_fails(["kill", "nothing"], 1, "no group '/nothing'")
        for name in "SIG", "0", "99", "TERMINATE":
            self.assert_fails(["kill", "ci", "--signal", name], 2, "is not a signal")


class Lingering(RunnerTest):
    def test_daemon_stays_under_the_budget_and_the_pipes_close(self):
        for program in WORKLOAD, WORKLOAD + "_static":
            job, pid = self.leave_daemon("-g ci/job --max 32M", "map 8 wait climb 64 wait", program)
            self.assertIn(b"outlives the command", job.stderr.read())
            wait_until(lambda: 8 <= int(self.get("ci", "memory.total")) // MIB < 11, "it is seen")
            self.assertEqual(self.groups()["/ci"]["unwatched"], 0)
            job.proceed()
            self.await_death(pid)
            wait_until(lambda: "/ci/job" not in self.groups(), "the group has gone")
        self.assertEqual(self.table("ci", "memory.events")["oom_kill"], 2)

    def test_so_does_one_that_it_starts_later_and_leaves(self):
        steps = f"wait exec setsid --fork {WORKLOAD}_static climb 64 wait"
        job, _ = self.leave_daemon("-g ci --max 32M", steps, WORKLOAD + "_static")
        job.proceed()
        wait_until(lambda: self.table("ci", "memory.events")["oom_kill"] == 1, "it is killed")

    def test_so_does_one_that_is_in_exec_when_it_is_first_seen(self):
        steps = f"wait exec setsid --fork {WORKLOAD}_static {'exec /proc/self/exe ' * 500}"
        for kills in range(1, 9):
            job, _ = self.leave_daemon("-g ci --max 32M", steps + "map 64 wait")
            job.proceed()
            wait_until(lambda: self.table("ci", "memory.events")["oom_kill"] == kills,
                       "it is killed")

    def test_so_does_one_of_a_nested_run_and_it_counts_once(self):
        daemon = workload("map 20 wait climb 30 wait")
        inner = run("--max 32M", shell("exec 3<&0; {} <&3 &", daemon))
        job = self.hold("-g ci --max 90M", shell("{}; echo up; sleep 999", inner))
        wait_until(lambda: int(self.get("ci", "memory.total")) > 20 * MIB, "it is seen")
        self.assertLess(int(self.get("ci", "memory.total_peak")), 30 * MIB)
        job.proceed()
        wait_until(lambda: self.table("ci", "memory.events")["oom_kill"] == 1, "it is killed")

    def test_it_claims_only_what_it_holds_in_the_queue(self):
        job, _ = self.leave_daemon("-g ci --max 100M", "wait map 50 wait")
        self.call(run("--wait -g ci --max 100M", ["true"]))
        job.proceed()
        wait_until(lambda: int(self.get("ci", "memory.total")) > 50 * MIB, "it is seen")
        waiter = self.enqueue("-g ci --max 80M")
        job.proceed()
        self.assertEqual(waiter.line(), "up")
