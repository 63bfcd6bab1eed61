"""run: a small process waits for the large one that has just filled the budget."""

import os
import signal
from pathlib import Path

from harness import CommandTest, run, shell, state_of, wait_until, workload

STAYS_BUSY = "reserve 52" + " malloc 2 nap 50 free 2 nap 50" * 600


def sleep_count(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0])


def await_polling(pid):
    first = sleep_count(pid)
    wait_until(lambda: sleep_count(pid) > first + 20, "it waits in malloc")


class GivingWay(CommandTest):
    def start_pair(self, small, large, options=""):
        """The small one goes on when the large one prints."""
        return self.start(f"--max 64M {options}", shell(
            "mkfifo go; {} <go & {} >go; wait", workload(small), workload(f"map 4 {large}")))

    def assert_is_served(self, large, small="wait malloc 16"):
        self.assertEqual(self.start_pair(small, f"{large} nap 250").line(), "got 16")

    def start_apart(self, small, large):
        """Returns the job and the small one's pid. The large one waits for self.let_large_go."""
        os.mkfifo(self.folder / "go")
        job = self.start("--max 64M", shell(
            "exec 3<&0; {} <&3 & echo $!; {} <go; wait", workload(small), workload(large)))
        self.go = self.enterContext(open(self.folder / "go", "w", buffering=1))
        return job, int(job.line())

    def let_large_go(self):
        self.go.write("\n")

    def test_with_touched_memory(self):
        self.assert_is_served("malloc 99")

    def test_with_untouched_memory(self):
        self.assert_is_served("reserve 56")

    def test_with_memory_that_bypasses_malloc(self):
        self.assert_is_served("map 52 say full")

    def test_the_hook_of_another_limit_still_runs(self):
        self.assert_is_served("reserve 56", "hooked 4 wait reserve 16")

    def test_behind_a_filter_that_kills_for_sleeping(self):
        small = [os.environ["CGM_TEST_CONFINED"], "closed", "kill", "wait", "hold", "16"]
        result = self.call(run("--max 64M", shell(
            "{} | read -r _ | {}", workload("map 4 reserve 56 nap 500"), small)))
        self.assertEqual(result.stdout, "held\n")

    def test_when_the_budget_fills_after_its_sample_was_taken(self):
        job, small = self.start_apart("wait say ready wait nap 50 reserve 16",
                                      "wait map 4 malloc 99 nap 250")
        job.proceed()  # So that it prints after the shell.
        job.line()
        job.send_signal(signal.SIGSTOP)
        job.proceed()
        await_polling(small)
        os.kill(small, signal.SIGSTOP)
        wait_until(lambda: state_of(small) == "T", "it has stopped")
        job.send_signal(signal.SIGCONT)
        self.call(["sleep", "0.1"])
        self.let_large_go()
        self.assertRegex(job.line(), "refused")
        os.kill(small, signal.SIGCONT)
        self.assertEqual(job.line(), "got 16")

    def test_when_it_was_itself_the_large_one_a_moment_ago(self):
        job, _ = self.start_apart("wait reserve 99 wait reserve 16", "wait reserve 56 nap 250")
        job.proceed()
        self.assertEqual(job.line(), "refused 0")
        self.let_large_go()
        self.assertEqual(job.line(), "got 56")
        job.proceed()
        self.assertEqual(job.line(), "got 16")

    def test_when_it_was_the_large_one_and_both_inherited_a_heap(self):
        script = """if True:
            import os, time
            def fill():
                rows = []
                try:
                    while True:
                        rows.append(bytearray(b"x") * (1 << 20))
                except MemoryError:
                    return rows
            inherited, turn, full = bytearray(b"x") * (76 << 20), os.pipe(), os.pipe()
            if os.fork() == 0:
                fill()
                os.write(turn[1], b".")
                os.read(full[0], 1)
                print(len(bytearray(b"x") * (3 << 20)) >> 20)
            elif os.fork() == 0:
                os.read(turn[0], 1)
                rows = fill()
                os.write(full[1], b".")
                time.sleep(0.25)
            else:
                os.wait(), os.wait()"""
        self.assertEqual(self.call(run("--max 144M", ["/usr/bin/python3", "-Sc", script])).stdout,
                         "3\n")

    def test_when_room_came_while_run_did_not_look(self):
        self.cgmalloc("create", "ci", "--max", "64M")
        large = self.start("-g ci/large", workload("reserve 56 wait"))
        job = self.start("-g ci/small", shell("echo $$; exec {}",
                                              workload("say ready wait reserve 16 wait")))
        small = int(job.line())
        self.assertEqual((job.line(), large.line()), ("ready", "got 56"))
        job.send_signal(signal.SIGSTOP)
        job.proceed()
        await_polling(small)
        large.finish()
        job.send_signal(signal.SIGCONT)
        self.assertEqual(job.line(), "got 16")

    def test_while_the_large_one_asks_for_seconds_and_hardly_grows(self):
        self.assert_is_served("map 46 say full" + " nap 400 blip 5" * 9, "wait reserve 16")

    def test_not_for_good_if_the_large_one_stays_busy(self):
        job = self.start_pair("wait reserve 16", STAYS_BUSY, "--min 1M")
        self.assertEqual(job.line(), "refused 0")

    def assert_is_refused_after_run_gets(self, number):
        job, small = self.start_apart("wait reserve 16" + " nap 10" * 999, "wait reserve 56 wait")
        self.let_large_go()
        job.line()
        job.proceed()
        await_polling(small)
        job.send_signal(number)
        self.assertEqual(job.line(), "refused 0")

    def test_not_for_good_if_run_is_stopped_meanwhile(self):
        self.assert_is_refused_after_run_gets(signal.SIGSTOP)

    def test_not_for_good_if_run_is_killed_meanwhile(self):
        self.assert_is_refused_after_run_gets(signal.SIGKILL)

    def test_not_at_a_limit_of_its_own(self):
        job = self.start("--max 80M", shell("mkfifo go; {} >go & CGMALLOC_MAX=16M {} <go",
                                            workload(STAYS_BUSY), workload("wait pester 20")))
        self.assertLess(int(job.line()), 500, "times that it slept")

    def test_not_again_for_a_run_that_did_not_answer(self):
        job = self.start("--max 32M", workload("say ready wait reserve 40 nap 4500 pester 40"))
        job.line()
        job.send_signal(signal.SIGSTOP)
        job.proceed()
        self.assertEqual(job.line(), "refused 0")
        self.assertLess(int(job.line()), 100, "times that it slept")

    def test_not_again_in_a_sandbox_for_a_pacer_that_did_not_answer(self):
        job = self.start("-g job --pace --max 32M", workload(
            "confine 1 say ready wait reserve 40 nap 4500 wait reserve 40 wait"))
        job.line()
        job.send_signal(signal.SIGSTOP)
        job.proceed()
        self.assertEqual(job.line(), "refused 0")
        lost_us = self.lost_us("job")
        job.proceed()
        self.assertEqual(job.line(), "refused 0")
        self.assertLess(self.lost_us("job"), lost_us * 1.2)

    def test_not_for_each_of_many_refusals(self):
        self.assertEqual(self.start("-g other", workload("malloc 80 wait")).line(), "got 80")
        self.assertLess(int(self.call(run("--max 32M", workload("pester 40"))).stdout), 2000)
