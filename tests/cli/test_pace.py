"""run --pace: parallel jobs take turns."""

import json
import os
import pathlib
import shlex
import signal
import sys
import time
import subprocess

from harness import (PATIENCE_S, CommandTest, concurrently, run, shell, state_of, wait_until,
                     workload)


def all_succeed(*commands):
    """Runs the commands together, and fails if one of them does."""
    starts = "".join(f"{{}} & pid{i}=$!; " for i in range(len(commands)))
    return shell(starts + " && ".join(f"wait $pid{i}" for i in range(len(commands))), *commands)


class Finishing(CommandTest):
    def assert_finishes(self, command, budget="128M"):
        report = self.report(f"--pace --fail-if-hit --max {budget}", command)
        self.assertGreater(report["pauses"], 0)

    def test_jobs_that_map_their_memory(self):
        self.assert_finishes(all_succeed(*[workload("climb 48 merge 100")] * 6))

    def test_mix_of_small_and_large_jobs(self):
        self.assert_finishes(all_succeed(*map(workload, ["climb 4", "climb 72"] * 3)))

    def test_jobs_whose_one_malloc_does_not_fit_wait_for_room(self):
        """They may wait for an untouched block of another, which is not counted as a pause."""
        jobs = all_succeed(*[workload("reserve 100 map 1 merge 20000")] * 3)
        self.report("--pace --fail-if-hit --max 128M", jobs)

    def test_jobs_that_end_with_a_child_as_a_compiler_does_with_its_linker(self):
        job = workload("climb 30 run climb 10")
        self.assert_finishes(all_succeed(*[job] * 8))

    def test_jobs_under_two_wrappers_that_stop_with_their_child_as_su_does(self):
        wrapper = [sys.executable, "-S", "-c", """import os, signal, sys
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)
while os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1]):
    os.kill(os.getpid(), signal.SIGSTOP)
"""]
        job = [*wrapper, *wrapper, *workload("climb 80 merge 3000")]
        self.assert_finishes(all_succeed(job, job, job), "200M")

    def test_jobs_under_a_wrapper_that_stops_only_once_its_child_has_been_continued(self):
        wrapper = [sys.executable, "-S", "-c", """import os, signal, sys
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)
while os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1]):
    while ") T " in open(f"/proc/{child}/stat").read():
        os.sched_yield()
    sum(range(100000))
    os.kill(os.getpid(), signal.SIGSTOP)
"""]
        job = [*wrapper, *workload("climb 80 merge 3000")]
        self.assert_finishes(all_succeed(job, job, job), "200M")

    def test_jobs_in_runs_of_their_own(self):
        job = run("", workload("reserve 100 map 1 merge 20000"))
        self.report("--pace --fail-if-hit --max 128M", all_succeed(job, job, job))

    def test_shell_with_job_control_never_sees_its_own_jobs_stop(self):
        jobs = all_succeed(*[workload("climb 40 merge 3000")] * 3)[2]
        self.report("--pace --max 128M", ["bash", "-c", f"set -m; {jobs}"])

    def test_so_does_a_script_that_is_not_named_like_a_shell(self):
        jobs = all_succeed(*[workload("climb 40 merge 3000")] * 3)[2]
        script = pathlib.Path(self.folder, "build")
        script.write_text(f"#!/bin/bash\nset -m; {jobs}\n")
        script.chmod(0o755)
        self.report("--pace --max 128M", ["./build"])

    def test_older_job_that_waits_for_a_younger_one(self):
        self.report("--pace --fail-if-hit --max 128M",
                    shell("{} | {}", workload("climb 40 say done"), workload("climb 40 wait")))
        self.report("--pace --fail-if-hit --max 128M", shell(
            "mkfifo done; {} <done & {} >done; wait",
            workload("climb 40 wait"), workload("climb 70 say done")))

    def test_jobs_that_meet_at_a_barrier(self):
        job = self.start("--pace --max 128M", concurrently(4, workload("climb 24 say here wait")))
        self.assertEqual([job.line() for _ in range(4)], ["here"] * 4)
        self.assertEqual(job.finish(), (0, ""))

    def test_job_that_cannot_fit_alone_is_refused_or_killed(self):
        result = self.call(run("--pace --max 32M", shell("{}; true", workload("malloc 40"))))
        self.assertRegex(result.stdout, r"^refused (2[6-9]|3\d)")
        self.assertIn("malloc 40' (pid", result.stderr)
        job = self.start("--pace --max 32M", shell("{}; exit $?", workload("climb 99 wait")))
        self.assertEqual(job.await_end()[0], 137)

    def test_jobs_that_all_wait_in_malloc_lose_only_one(self):
        job = self.start("--pace --max 64M",
                         concurrently(2, workload("reserve 24 wait reserve 24")))
        self.assertEqual([job.line(), job.line()], ["got 24"] * 2)
        job.proceed()
        job.proceed()
        self.assertEqual([job.line(), job.line()], ["refused 0", "got 24"])

    def test_crowd_that_starts_at_once(self):
        jobs = shell("seq 200 | xargs -P200 -I@ {}", workload("trickle 12"))
        self.assertEqual(self.call(run("--pace --max 160M", jobs)).stdout, "got 12\n" * 200)

    def test_large_step_does_not_hold_back_the_small_ones_after_it(self):
        small = concurrently(4, workload("climb 8 say here wait"))
        job = self.start("--pace --max 200M --report report.json",
                         shell("{}; {}", workload("climb 170"), small))
        self.assertEqual([job.line() for _ in range(4)], ["here"] * 4)
        self.assertEqual(job.finish(), (0, ""))
        self.assertEqual(json.loads((self.folder / "report.json").read_text())["pauses"], 0)

    def test_runs_that_share_a_limit_take_turns(self):
        self.cgmalloc("create", "ci", "--max", "128M")
        for options, steps in [("--max 100M", "climb 72 merge 1000"), ("", "trickle 64")]:
            jobs = [self.start(f"--pace --fail-if-hit -g ci {options}", workload(steps))
                    for _ in range(4)]
            for status, stderr in [job.finish() for job in jobs]:
                self.assertEqual(status, 0, stderr)
                self.assertNotRegex(stderr, "killed|refused")

    def test_runs_that_all_wait_in_malloc_lose_only_the_youngest(self):
        self.cgmalloc("create", "ci", "--max", "64M")
        jobs = []
        for _ in range(2):
            jobs.append(self.start("--pace -g ci", workload("reserve 24 wait reserve 24")))
            self.assertEqual(jobs[-1].line(), "got 24")
        for job in jobs:
            job.proceed()
        self.assertEqual([job.line() for job in jobs], ["got 24", "refused 0"])

    def test_new_run_does_not_take_the_room_that_an_older_one_waits_for(self):
        self.cgmalloc("create", "ci", "--max", "100M")
        oldest = self.start("--pace -g ci", workload("say up wait reserve 70 wait"))
        self.assertEqual(oldest.line(), "up")
        middle = self.start("--pace -g ci", workload("reserve 40 wait"))
        self.assertEqual(middle.line(), "got 40")
        oldest.proceed()
        wait_until(lambda: self.lost_us("ci") > 100000, "the oldest has been told to wait")
        newest = self.start("--pace -g ci", workload("reserve 40"))
        self.assertRaises(subprocess.TimeoutExpired, newest.wait, 0.5)
        middle.finish()
        self.assertEqual(oldest.line(), "got 70")

    def test_it_needs_a_budget(self):
        self.assert_fails(["run", "--pace", "true"], 125, "--pace needs a budget")


class Stopping(CommandTest):
    # The first job computes until it is ended, and takes the room that the second would need.
    JOBS = shell("{} & echo $! >first; {} & echo $! >second; read line; kill $(cat first)",
                 ["setsid", *workload("climb 80 merge 10000000")],
                 ["setsid", *workload("climb 80 merge 10000000")])

    def await_paused(self):
        """Returns the pid of the job that is paused."""
        def paused():
            return [each["pid"] for each in self.processes()
                    if each["state"] == "T" and "cli_workload" in each["command"].split()[0]]

        self.addCleanup(self.call, shell("kill -9 $(cat first second) || true"))
        return wait_until(paused, "a job is paused")[0]

    def suspend(self, terminal):
        terminal.type("\x1a")
        terminal.expect("Stopped")
        wait_until(lambda: {each["state"] for each in self.processes()} == {"T"}, "all stop")

    def assert_resumed_after(self, end):
        job = self.start("--pace --max 128M", self.JOBS)
        pid = self.await_paused()
        end(job)
        job.wait(PATIENCE_S)
        wait_until(lambda: state_of(pid) != "T", "the job runs again")

    def test_nothing_stays_stopped_when_the_command_ends(self):
        self.assert_resumed_after(lambda job: job.proceed())

    def test_nothing_stays_stopped_when_run_is_terminated(self):
        self.assert_resumed_after(lambda job: job.terminate())

    def test_nothing_stays_stopped_when_run_is_killed(self):
        self.assert_resumed_after(lambda job: job.send_signal(signal.SIGKILL))

    def test_paused_job_is_not_hung_up_when_the_launching_shell_exits(self):
        jobs = shell("{} & a=$!; {} & read line; kill $a $!; wait $a; a=$?; wait $!; echo $a $?",
                     *[workload("climb 80 merge 10000000")] * 2)
        launcher = self.spawn(["bash", "-c", 'set -m; exec 3<&0; "$@" <&3 & disown; exec sleep 999',
                               "bash", *run("--pace --max 128M", jobs)])
        self.await_paused()
        launcher.kill()
        launcher.wait(PATIENCE_S)
        launcher.proceed()
        self.assertEqual(launcher.line(), "143 143")

    def test_job_that_the_user_suspended_is_hung_up_when_its_shell_dies(self):
        launcher, terminal = self.spawn_on_terminal(["sh", "-i"], env={"TERM": "dumb"})
        jobs = all_succeed(*[workload("climb 80 merge 10000000")] * 2)
        terminal.type(shlex.join(run("--pace --max 128M", jobs)) + "\n")
        self.await_paused()
        self.suspend(terminal)  # Even without run, a job that has yet to stop can miss SIGHUP.
        launcher.kill()
        wait_until(lambda: not self.processes(), "the job has ended")

    def test_time_for_which_run_was_stopped_does_not_use_up_its_patience(self):
        job = self.start("--pace --max 128M", shell(
            "exec 3<&0; {} <&3 | (read line; {})", workload("map 80 say up wait"),
            workload("reserve 80")))
        wait_until(lambda: self.lost_us("/") > 100000, "the second job waits")
        os.killpg(job.pid, signal.SIGSTOP)
        time.sleep(11)  # It gives up on idle jobs after 10 seconds.
        os.killpg(job.pid, signal.SIGCONT)
        for _ in range(3):
            lost_us = self.lost_us("/")
            wait_until(lambda: self.lost_us("/") > lost_us + 200000, "it waits on")
        job.proceed()
        self.assertEqual(job.line(), "got 80")

    def test_ctrl_z_stops_every_job_and_after_fg_they_still_take_turns(self):
        _, terminal = self.spawn_on_terminal(["bash", "--norc", "-i"], env={"TERM": "dumb"})
        # No job can end before the gate opens.
        os.mkfifo(self.folder / "gate")
        gate = os.open(self.folder / "gate", os.O_RDWR)
        self.addCleanup(os.close, gate)
        jobs = all_succeed(*[shell("exec {} <gate", workload("climb 48 wait"))] * 6)
        terminal.type(shlex.join(run("--pace --fail-if-hit --max 128M", jobs)) + "\n")
        wait_until(lambda: any(each["state"] == "T" for each in self.processes()), "one is paused")
        self.suspend(terminal)
        os.write(gate, b"\n" * 6)
        terminal.type("fg; echo status=$?.\n")
        terminal.expect("status=$?.")
        terminal.expect("status=")
        self.assertEqual(terminal.expect("."), "0")
