"""run: a max bounds all that the tree holds, and every figure says the same."""

import json
import os
import resource
import shutil
import signal
import tempfile
import time

from harness import (COMMAND, MIB, WORKLOAD, CommandTest, concurrently, run, shell, state_of,
                     wait_until, workload)

KILLED = -signal.SIGKILL
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


class TotalTest(CommandTest):
    def assert_gets(self, job, mebibytes):
        word, number = job.line().split()
        self.assertEqual(word, "refused")
        self.assertIn(int(number), range(mebibytes - 6, mebibytes))

    def memory_file(self):
        file = tempfile.NamedTemporaryFile(dir="/dev/shm")
        self.addCleanup(file.close)
        return file


class Refusal(TotalTest):
    def assert_leaves_malloc_the_rest(self, steps):
        job = self.start("-g job --max 64M", workload(f"{steps} wait malloc 99"))
        self.await_total(24)
        job.proceed()
        self.assert_gets(job, 40)
        status, stderr = job.finish()
        self.assertEqual(status, 0)
        self.assertRegex(stderr, r"hit its memory.max of 64M \(peak (5[7-9]|6[0-4])")

    def test_after_a_mapping(self):
        self.assert_leaves_malloc_the_rest("map 24")

    def test_after_a_memory_file(self):
        self.assert_leaves_malloc_the_rest("spool 24")

    def test_after_a_memory_file_that_is_also_mapped(self):
        self.assert_leaves_malloc_the_rest("map-spool 24 fork 1")

    def test_after_page_tables(self):
        self.assert_leaves_malloc_the_rest("tables 24")

    def test_after_fragments_that_pin_their_pages(self):
        report = self.report("--max 64M", workload("pin 40 malloc 99"))
        self.assertEqual((report["refusals"], report["kills"]), (1, 0))
        self.assertLessEqual(report["peak"], 64 * MIB)

    def test_address_space_that_a_trim_returns_makes_no_room(self):
        for mapped in range(112, 118):
            report = self.report("--max 256M", workload(f"map {mapped} trickle 256"))
            self.assertEqual((report["refusals"], report["kills"]), (1, 0))
            self.assertLessEqual(report["peak"], 256 * MIB)

    def test_room_that_a_process_once_had_is_not_still_its_own(self):
        job = self.start("-g job --max 64M", workload("blip 40 map 40 wait reserve 40"))
        self.await_total(40)
        job.proceed()
        self.assertEqual(job.line(), "refused 0")

    def test_no_thread_of_a_mob_misses_its_answer(self):
        # A total lapses if the mob leaves its run no processor for five seconds.
        mob = ["nice", "-n", "19", *workload("map 150 mob 64")]
        self.assertEqual(self.call(run("--max 200M", mob)).stdout, "0\n")

    def test_one_large_request_right_after_a_mapping(self):
        self.assertEqual(self.call(run("--max 64M", workload("map 40 reserve 40"))).stdout,
                         "refused 0\n")

    def test_another_run_under_the_same_limit_counts_for_as_long_as_it_holds(self):
        self.cgmalloc("create", "job", "--max", "64M")
        other = self.start("-g job/a --resident", workload("malloc 40 wait free 40 say freed wait"))
        self.await_total(40)
        job = self.start("-g job/b", workload("reserve 40 wait reserve 40"))
        self.assertEqual([job.line(), other.line()], ["refused 0", "got 40"])
        other.proceed()
        self.await_total(0)
        job.proceed()
        self.assertEqual(job.line(), "got 40")

    def test_the_program_can_still_report_it(self):
        hog = ("import mmap; m = mmap.mmap(-1, 12 << 20); chain = None\n"
               "for i in range(0, len(m), 4096): m[i] = 1\n"
               "try:\n while True: chain = [chain]\n"
               "except MemoryError: print(len(bytes(200_000)))")
        self.assertEqual(self.call(run("--max 32M", ["/usr/bin/python3", "-Sc", hog])).stdout,
                         "200000\n")

    def test_it_comes_while_a_forked_process_keeps_faulting(self):
        hog = """if True:
            import mmap, os
            ballast, parent = bytearray(b"x") * (160 << 20), os.getpid()
            page = mmap.mmap(-1, 1, flags=mmap.MAP_PRIVATE)
            if os.fork() == 0:
                while os.getppid() == parent:
                    page.madvise(mmap.MADV_DONTNEED)
                    page[0] = 1
                os._exit(0)
            try:
                [bytearray(b"x" * 9000) for _ in range(99999)]
            except MemoryError:
                print("refused")"""
        self.assertEqual(self.call(run("--max 192M", ["/usr/bin/python3", "-Sc", hog])).stdout,
                         "refused\n")

    def test_it_comes_in_time_while_brief_children_share_the_pages(self):
        hog = """if True:
            import os, time
            ballast, parent, blocks = bytearray(b"x") * (90 << 20), os.getpid(), []
            copied, has_copied = os.pipe()
            if os.fork() == 0:
                ballast[:60 << 20:4096] = bytes(60 << 8)
                os.write(has_copied, b".")
                while os.getppid() == parent:
                    if os.fork() == 0:
                        time.sleep(0.001)
                        os._exit(0)
                    os.wait()
                os._exit(0)
            os.read(copied, 1)
            try:
                while True:
                    blocks.append(bytearray(b"x" * 200_000))
            except MemoryError:
                blocks.clear()"""
        for _ in range(3):
            report = self.report("--max 192M", ["/usr/bin/python3", "-Sc", hog])
            self.assertEqual(report["kills"], 0)

    def test_it_comes_while_several_processes_fork_brief_children(self):
        forker = """if True:
            import mmap, os, sys, time
            for _ in range(int(sys.argv[1]) - 1):
                if os.fork() == 0:
                    break
            os.write(1, b"ready\\n")
            while not os.path.exists("go"):
                time.sleep(0.01)
            ballast = mmap.mmap(-1, 50 << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
            os.write(1, b"ready\\n")
            while os.path.exists("go"):
                if os.fork() == 0:
                    time.sleep(0.001)
                    os._exit(0)
                os.wait()"""
        python = ["/usr/bin/python3", "-Sc", forker]
        asker = workload("wait reserve 500 wait" + " reserve 50 nap 10" * 20)
        for forkers in [[*python, "3"], concurrently(3, [*python, "1"])]:
            job = self.start("--max 192M", shell("{} & {}; rm go; wait", forkers, asker))
            self.assertEqual([job.line() for _ in range(3)], ["ready"] * 3)
            job.proceed()  # So that run has seen them all.
            self.assertEqual(job.line(), "refused 0")
            (self.folder / "go").touch()
            self.assertEqual([job.line() for _ in range(3)], ["ready"] * 3)
            job.proceed()
            self.assertEqual({job.line() for _ in range(20)}, {"refused 0"})
            self.assertNotIn("killed", job.finish()[1])

    def test_direct_shrinkers_run_first(self):
        job = self.start("-g job --max 64M", workload("map 40 wait cache 100"))
        self.await_total(40)
        job.proceed()
        self.assertEqual(job.line(), "cached")
        self.assertNotIn("refused", job.finish()[1])

    def test_overdraft_passes_the_total_and_is_not_killed(self):
        job = self.start("-g job --max 32M --overdraw", workload("map 24 malloc 24 wait"))
        self.assertEqual(job.line(), "got 24")
        self.await_total(48)
        self.assertEqual(job.finish()[0], 0)


class JobsThatFit(TotalTest):
    def assert_fits(self, steps, output):
        result = self.call(run("--max 64M --fail-if-hit", workload(steps)))
        self.assertEqual((result.stdout, result.stderr), (output, ""))

    def test_untouched_allocation_leaves_its_room_to_others(self):
        self.assert_fits("reserve 36 map 30 malloc 24", "got 36\ngot 24\n")

    def test_mapping_that_has_gone_leaves_its_room(self):
        self.assert_fits("burst 56 malloc 56 free 56 burst 48", "got 56\n")

    def test_own_free_memory_and_that_of_sleeping_threads_goes_back(self):
        self.assert_fits("threads 20 cycle 30 map 4 malloc 52", "got 52\n")

    def test_buffer_that_is_reused_is_not_faulted_each_time(self):
        self.assertLess(int(self.call(run("--max 256M", workload("reuse 12"))).stdout), 30)

    def test_idle_workers_keep_too_little_to_get_a_busy_one_refused(self):
        self.assert_fits("worker 1 cycle 20 " * 12 + "malloc 48", "got 48\n")

    def test_daemon_is_not_held_to_the_total_of_a_run_that_was_killed(self):
        job = self.start("-g job --max 64M", shell(
            "exec 3<&0; {} <&3 & exec {}", workload("say ready wait reserve 40"),
            workload("map 40 merge 10000000")))
        job.line()
        self.await_total(40)
        job.kill()
        job.wait()
        job.proceed()
        self.assertEqual(job.line(), "got 40")

    def test_file_in_tmpfs_counts_only_by_what_the_job_adds(self):
        file = self.memory_file()
        file.write(bytes(32 * MIB))
        file.flush()
        job = self.start("-g job", shell(f"exec {{}} 4<{file.name} 3>>{file.name}",
                                         workload("say ready" + " wait append 1 say done" * 200)))
        job.line()
        added = 0
        while (total := self.total_mib()) < 6:  # Growth counts from when the file is first seen.
            time.sleep(0.05)
            job.proceed()
            self.assertEqual(job.line(), "done")
            added += 1
        self.assertLess(total, added + 4)


class Figures(TotalTest):
    def test_total_and_its_parts_show_everywhere(self):
        job = self.start("-g job -s --report r.json",
                         workload("malloc 8 map 8 map-shared 4 spool 8 tables 2 wait"))
        self.await_total(30)
        wait_until(lambda: self.table("job", "memory.stat")["pagetables"] >= 2 * MIB, "it is done")
        for part, mebibytes in ("anon", 16), ("shmem", 12), ("pagetables", 2):
            self.assert_mib(self.table("job", "memory.stat")[part], mebibytes - 1, mebibytes + 3)
        self.assert_mib(self.get("job", "memory.total"), 29, 34)
        self.await_output("ls job", r" TOTAL .*\n.* 3[0-3](\.\d)?M +[89](\.\d)?M +3\d")
        self.await_output("top job", r" TOTAL .*\n.* 3[0-3](\.\d)?M ")
        self.assertRegex(self.cgmalloc("metrics"), r'total_bytes\{group="/job"\} 3\d{7}\n')
        self.assertRegex(job.finish()[1], r"peak of /job: 3\d(\.\d)?M in total")
        self.assert_mib(json.loads((self.folder / "r.json").read_text())["peak"], 30, 36)

    def test_last_total_stands_while_the_run_has_no_descriptors(self):
        job = self.start("-g job", workload("map 8 wait merge 100 nap 500 say done wait"))
        self.await_total(8)
        resource.prlimit(job.pid, resource.RLIMIT_NOFILE, (3, 3))
        job.proceed()
        job.line()
        self.assertGreaterEqual(self.total_mib(), 8)

    def test_total_within_the_margin_is_a_hit_but_no_kill(self):
        job = self.start("-g job --max 32M --fail-if-hit", workload("map 33 wait"))
        self.await_total(33)
        status, stderr = job.finish()
        self.assertEqual(status, 124)
        self.assertRegex(stderr, r"^cgmalloc: /job hit its memory.max of 32M \(peak 3[3-6]")

    def test_total_just_past_the_margin_kills(self):
        self.assertEqual(self.start("--max 32M", workload("malloc 16 map 21 wait")).await_end()[0],
                         KILLED)

    def test_brief_peak_over_max_is_a_hit(self):
        job = self.start("--max 32M --fail-if-hit", workload("small-pages 1 burst 40"))
        self.assertIn(job.finish()[0], [124, KILLED])

    def test_briefly_mapped_file_is_no_peak(self):
        with open(self.folder / "pack", "wb") as file:
            file.truncate(100 * MIB)
        if "tmpfs" in self.call(["stat", "-fc%T", "."]).stdout:
            self.skipTest("the file would be memory")
        report = self.report("", shell("cat pack >/dev/null; {} 3<pack", workload("view 100")))
        self.assertLess(report["peak"], 16 * MIB)

    def test_high_sees_the_total(self):
        job = self.start("-g job --high 16M --fail-if-hit", workload("map 17 wait malloc 1 wait"))
        self.await_total(17)
        wait_until(lambda: self.table("job", "memory.events")["high"] == 1, "it is counted")
        job.proceed()
        job.line()
        self.assertGreater(self.table("job", "memory.events")["high"], 1, "malloc got into debt")
        self.assertEqual(job.finish()[0], 124)

    def test_crowd_that_takes_turns_is_killed_one_by_one_and_nothing_stays_stopped(self):
        """How far it overshoots depends on the load, so the benchmark has that figure."""
        report = self.report("--max 64M", workload("crowd 100"))
        self.assertEqual(report["kills"], 16)


class NothingEscapesInSilence(TotalTest):
    def setUp(self):
        super().setUp()
        if os.geteuid() != 0 or not shutil.which("setpriv"):
            self.skipTest("needs root")
        self.folder.chmod(0o777)
        for file in COMMAND, os.environ["CGM_TEST_LIBRARY"], WORKLOAD:
            shutil.copy(file, self.folder)

    def hog(self, steps):
        return ["./cgmalloc", *run("--max 16M", ["./cli_workload", *steps.split()])[1:]]

    def await_message(self, command, text):
        job = self.spawn(["sh", "-c", '"$@" 2>&1', "sh", *command])
        while text not in (line := job.line()):
            self.assertNotEqual(line, "")

    def test_shared_memory_of_a_process_that_cannot_be_inspected(self):
        self.await_message(AS_NOBODY + self.hog("hide 0 worker 1 map-shared 48 wait"), "killed")

    def test_memory_file_of_such_a_process(self):
        self.await_message(AS_NOBODY + self.hog("hide 0 spool 200 wait"), "not watched")

    def test_hidepid(self):
        hidden = ["sh", "-c", 'mount -t proc -o hidepid=2 proc /proc && "$@"', "sh", *AS_NOBODY]
        self.await_message(self.as_process_1(hidden + self.hog("run hide 0 wait")),
                           "hidepid")

    def test_status_file_of_any_length(self):
        groups = ",".join(map(str, range(1500000000, 1500003000)))
        self.await_message(["setpriv", "--groups", groups, *self.hog("map 48 wait")], "killed")

    def test_command_that_changed_its_user_ends_with_a_killed_run(self):
        job = self.start("--resident", [*AS_NOBODY, "sh", "-c", "echo $$; exec sleep 1000"])
        pid = job.line()
        wait_until(lambda: self.total_mib(f"run-{job.pid}") > 0, "the run is watching")
        job.kill()
        wait_until(lambda: state_of(pid) == "Z", "the command has ended")
