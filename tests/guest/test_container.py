"""The library and run in a real cgroup. These change the machine, so use tests/guest/run."""

import concurrent.futures
import json
import os
import shutil
import signal
import socket
import subprocess
import unittest
from pathlib import Path

from harness import (COMMAND, MIB, PATIENCE_S, CommandTest, run, shell, wait_until, workload)

if "CGM_TEST_IN_GUEST" not in os.environ:
    raise unittest.SkipTest("this is not a throw-away machine")

LIBRARY = os.environ["CGM_TEST_LIBRARY"]
PRELOAD = {"LD_PRELOAD": LIBRARY, "CGMALLOC_LEDGER": ""}
BUDGET = {**PRELOAD, "CGMALLOC_MAX": "90%"}
KILLED = -signal.SIGKILL
ROOT = Path("/sys/fs/cgroup")


def system(script):
    subprocess.run(script, shell=True, check=True, stdout=subprocess.DEVNULL)


class Box(CommandTest):
    """Each test has a cgroup of 128M, in which the kernel must kill nobody."""

    MOUNT = "-t cgroup2"
    LIMIT, SWAP_LIMIT, EVENTS = "memory.max", "memory.swap.max", "memory.events"
    kernel_kills = 0

    @classmethod
    def setUpClass(cls):
        if subprocess.run(f"mount {cls.MOUNT} cgroup {ROOT}", shell=True).returncode != 0:
            raise unittest.SkipTest(f"this kernel cannot mount {cls.MOUNT}")
        cls.addClassCleanup(system, f"umount {ROOT}")
        if (ROOT / "cgroup.subtree_control").exists():
            (ROOT / "cgroup.subtree_control").write_text("+memory")

    def setUp(self):
        super().setUp()
        self.box = ROOT / self.id()
        self.box.mkdir()
        self.resize(128)

    def tearDown(self):
        events = dict(map(str.split, (self.box / self.EVENTS).read_text().splitlines()))
        self.assertEqual(int(events["oom_kill"]), self.kernel_kills, "kills by the kernel")

    def resize(self, mebibytes):
        (self.box / self.LIMIT).write_text(f"{mebibytes}M")

    def inside(self, command):
        return ["sh", "-c", f'echo $$ >{self.box}/cgroup.procs && exec "$@"', "sh", *command]

    def boxed(self, command, env=None):
        return self.spawn(self.inside(["env", *(f"{k}={v}" for k, v in (env or {}).items()),
                                       *command]))

    def under_run(self, steps, options=""):
        return self.boxed(run(f"-g job --max 90% {options}", workload(steps)))

    def fill(self, mebibytes):
        """A file in tmpfs that nobody has open."""
        self.call(self.inside(shell(f"head -c {mebibytes}M /dev/zero >upload")))

    def assert_gets(self, job, low, high):
        word, number = job.line().split()
        self.assertEqual(word, "refused")
        self.assertIn(int(number), range(low, high + 1))

    def add_swap(self):
        system("/run/busybox mkswap /dev/ram0 && /run/busybox swapon /dev/ram0")
        self.addCleanup(system, "/run/busybox swapoff /dev/ram0")


class BothVersions:
    def test_file_in_tmpfs_leaves_the_budget_less(self):
        self.fill(64)
        self.assert_gets(self.boxed(workload("malloc 200"), BUDGET), 50, 60)

    def test_page_cache_is_no_reason_to_refuse(self):
        holder = self.boxed(shell("exec 3</dev/ram0; head -c 150M <&3 >/dev/null; echo; read line"))
        holder.line()
        self.assertEqual(self.boxed(workload("malloc 100"), BUDGET).line(), "got 100")

    def test_swap_is_room_as_far_as_the_container_may_use_it(self):
        self.add_swap()
        (self.box / self.SWAP_LIMIT).write_text("32M" if self.LIMIT == "memory.max" else "160M")
        job = self.boxed(workload("malloc 200"), {**PRELOAD, "CGMALLOC_MAX": "1G"})
        self.assert_gets(job, 135, 156)
        job.finish()

    def test_kill_by_the_kernel_is_explained(self):
        self.kernel_kills = 1
        job = self.boxed(run("-q --fail-if-hit --report r.json",
                             shell("{}; true", workload("map 200"))))
        status, stderr = job.finish()
        self.assertEqual(status, 124)
        self.assertIn("the kernel killed 1 process at this container's limit of 128M", stderr)
        report = json.loads((self.folder / "r.json").read_text())
        self.assertEqual([report[key] for key in ["hit", "kernel_kills", "container_max"]],
                         [True, 1, 128 * MIB])

    def test_percentage_in_the_environment_follows_the_limit_up(self):
        job = self.boxed(workload("malloc 200 wait malloc 200"), {**BUDGET, "CGMALLOC_MAX": "50%"})
        self.assert_gets(job, 63, 64)
        self.resize(256)
        self.call(["sleep", "1"])  # A limit is read again at most twice a second.
        job.proceed()
        self.assert_gets(job, 63, 65)


class Version1(Box, BothVersions):
    MOUNT = "-t cgroup -o memory"
    LIMIT, SWAP_LIMIT = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes"
    EVENTS = "memory.oom_control"


class Version2(Box, BothVersions):
    def test_malloc_is_refused_after_a_mapping_a_memory_file_and_fragments(self):
        job = self.under_run("map 24 spool 24 pin 24 malloc 200")
        self.assert_gets(job, 34, 43)
        self.assertEqual(job.finish()[0], 0)

    def test_run_kills_a_runaway_mapping_first(self):
        status, stderr = self.under_run("climb 200").finish()
        self.assertEqual(status, KILLED)
        self.assertIn("/job is over its memory.max of 115.2M", stderr)

    def test_idle_threads_and_workers_that_fit_without_us_still_do(self):
        steps = "threads 60 " + "worker 1 cycle 24 " * 6 + "malloc 80"
        for start in self.under_run, lambda steps: self.boxed(workload(steps), PRELOAD):
            job = start(steps)
            self.assertEqual((job.line(), job.finish()), ("got 80", (0, "")))

    def test_without_a_budget_free_memory_goes_near_the_limit_and_nothing_is_refused(self):
        self.kernel_kills = 1
        self.fill(88)
        job = self.boxed(workload("cycle 24 say idle wait reserve 500 malloc 100"), PRELOAD)
        job.line()
        status = Path(f"/proc/{job.pid}/status").read_text()
        self.assertLess(int(status.split("RssAnon:")[1].split()[0]), 1500)
        job.proceed()
        self.assertEqual((job.line(), job.finish()[0]), ("got 500", KILLED))

    def test_the_container_can_be_ignored(self):
        self.fill(64)
        for setting, line in ("1", "refused 0"), ("0", "got 100"):
            job = self.boxed(workload("reserve 100"), {**BUDGET, "CGMALLOC_CONTAINER": setting})
            self.assertEqual(job.line(), line)

    def test_untouched_allocations_add_up(self):
        self.fill(64)
        job = self.boxed(workload("reserve 40 reserve 40"), BUDGET)
        self.assertEqual([job.line(), job.line()], ["got 40", "refused 0"])

    def test_two_runs_race_for_one_container(self):
        jobs = [self.boxed(run("--max 90%", workload("wait malloc 200 wait"))) for _ in range(2)]
        for job in jobs:
            job.proceed()
        self.assertIn(sum(int(job.line().split()[1]) for job in jobs), range(105, 124))
        self.assertIn("hit the container's limit of 128M", "".join(job.finish()[1] for job in jobs))

    def test_direct_shrinkers_run_first_and_the_refusal_names_the_container(self):
        self.fill(64)
        job = self.boxed(workload("cache 200 malloc 200 refusal 0"), BUDGET)
        self.assertEqual(job.line(), "cached")
        self.assert_gets(job, 50, 60)
        self.assertEqual(job.line(), "8")

    def test_small_process_waits_for_the_one_that_filled_the_container(self):
        self.fill(64)
        job = self.boxed(run("--max 90%", shell(
            "mkfifo go; {} <go & {} >go; wait", workload("wait malloc 4"),
            workload("malloc 200 nap 250"))))
        self.assertEqual(job.line(), "got 4")
        job.finish()

    def test_percentage_follows_the_limit_down_and_up_and_a_size_stays(self):
        job = self.under_run("say ready wait malloc 200 wait", "--high 1G")
        job.line()
        for size in 200, 64:
            self.resize(size)
            wait_until(lambda: abs(self.groups()["/job"]["max"] - size * MIB * 0.9) < 100,
                       "the max has followed")
        self.assertEqual(self.groups()["/job"]["high"], 1024 * MIB)
        job.proceed()
        self.assert_gets(job, 50, 57)

    def test_tenants_footprint_max_follows_with_its_max(self):
        job = self.boxed(["/usr/bin/python3", "-uc", """if True:
            import ctypes, sys, time
            cgm, text = ctypes.CDLL(None), ctypes.create_string_buffer(32)
            cgm.cgm_home.restype = cgm.cgm_create.restype = ctypes.c_uint64
            tenant = ctypes.c_uint64(cgm.cgm_create(ctypes.c_uint64(cgm.cgm_home()), None, 2))
            print(cgm.cgm_write(tenant, b"memory.max", b"50%"))
            sys.stdin.readline()
            time.sleep(1)  # A limit is read again at most twice a second.
            cgm.cgm_read(tenant, b"memory.footprint.max", text, ctypes.c_size_t(32))
            print(int(text.value))"""], PRELOAD)
        self.assertEqual(job.line(), "0")
        self.resize(256)
        job.proceed()
        self.assertEqual(job.line(), str(128 * MIB))

    def test_swapped_memory_is_part_of_the_total(self):
        self.add_swap()
        self.resize(32)
        job = self.boxed(run("--max 80M", workload("map 36 map-shared 24 wait malloc 99")))
        wait_until(lambda: any(each["total"] >= 58 * MIB for each in self.groups().values()),
                   "all of it is seen")
        job.proceed()
        self.assert_gets(job, 10, 22)
        job.finish()

    def test_pages_that_the_kernel_has_merged_count_once(self):
        ksm = Path("/sys/kernel/mm/ksm")
        if not ksm.exists():
            self.skipTest("this kernel merges no pages")
        holder = workload("small-pages 1 map 20 offer 0 say ready nap 999000")
        job = self.boxed(run("--max 64M", shell("{0} & {0} & exec {1}", holder,
                                                workload("wait malloc 40"))))
        self.assertEqual([job.line(), job.line()], ["ready"] * 2)
        self.addCleanup((ksm / "run").write_text, "0")
        (ksm / "pages_to_scan").write_text("5000")
        (ksm / "run").write_text("1")
        wait_until(lambda: int((ksm / "pages_sharing").read_text()) > 10000, "they are merged")
        job.proceed()
        self.assertEqual(job.line(), "got 40")

    def test_limit_that_cannot_be_read_is_not_passed_over_in_silence(self):
        hidden = ["unshare", "--mount", "sh", "-c", f'umount {ROOT} && exec "$@"', "sh"]
        self.assertIn("percentage is of the machine's RAM",
                      self.boxed(hidden + run("--max 50%", ["true"])).finish()[1])
        self.assertEqual(self.boxed(run("--max 50%", ["true"])).finish(), (0, ""))

    def test_no_thread_no_descriptor_and_no_look_from_a_sandbox(self):
        job = self.boxed(workload("malloc 200 wait"), BUDGET)
        job.line()
        self.assertEqual([len(os.listdir(f"/proc/{job.pid}/{name}")) for name in ["fd", "task"]],
                         [3, 1])
        job.finish()
        job = self.boxed([os.environ["CGM_TEST_CONFINED"], "closed", "kill", "hold", "40"], BUDGET)
        self.assertEqual(job.line(), "held")

    def test_idle_process_gains_no_huge_page(self):
        job = self.boxed(workload("say ready wait"), PRELOAD)
        job.line()
        khugepaged = Path("/sys/kernel/mm/transparent_hugepage/khugepaged")
        (khugepaged / "scan_sleep_millisecs").write_text("10")
        self.addCleanup((khugepaged / "scan_sleep_millisecs").write_text, "10000")
        scans = int((khugepaged / "full_scans").read_text())
        wait_until(lambda: int((khugepaged / "full_scans").read_text()) > scans + 2, "it has run")
        self.assertRegex(Path(f"/proc/{job.pid}/smaps_rollup").read_text(), r"AnonHugePages: +0 kB")

    def test_large_blocks_get_huge_pages_where_all_programs_do_unless_they_are_sparse(self):
        self.resize(512)
        script = """import ctypes
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
def show(): print(open("/proc/self/smaps_rollup").read().split("AnonHugePages:")[1].split()[0])
for _ in range(20): ctypes.memset(libc.malloc(8 << 20), 1, 100)
show()
ctypes.memset(libc.malloc(64 << 20), 1, 64 << 20)
show()"""
        job = self.boxed(["/usr/bin/python3", "-uSc", script], PRELOAD)
        self.assertLess(int(job.line()), 10 * 1024)
        self.assertGreater(int(job.line()), 48 * 1024)
        job.finish()

    def request(self, mebibytes):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(PATIENCE_S)
            connection.connect(str(self.folder / "socket"))
            connection.sendall(f"GET /{mebibytes} HTTP/1.0\r\n\r\n".encode())
            return connection.makefile().readline()[9:12]

    def test_docker_recipe_with_a_pre_forking_server_under_load(self):
        # As Docker starts it: process 1 of its namespaces, and not root.
        self.resize(192)
        self.folder.chmod(0o777)
        for file in COMMAND, LIBRARY, Path(__file__).with_name("server.py"):
            shutil.copy(file, self.folder)
        job = self.boxed([
            "unshare", "--cgroup", "--pid", "--kill-child", "--mount-proc", "sh", "-c",
            f'umount {ROOT} && mount -t cgroup2 -o ro none {ROOT} && exec "$@" 2>log', "sh",
            "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups",
            "./cgmalloc", "run", "--group", "server", "--max", "90%", "--",
            "gunicorn", "--workers=4", "--preload", "--timeout=0", "--bind=unix:socket",
            "server:application"])
        log_file = self.folder / "log"
        wait_until(lambda: log_file.exists() and "Listening" in log_file.read_text(), "it listens")

        with concurrent.futures.ThreadPoolExecutor(4) as clients:
            greedy = clients.submit(lambda: [self.request(400) for _ in range(3)])
            served = list(clients.map(self.request, [2] * 100))
        log = log_file.read_text()
        self.assertEqual(greedy.result(), ["503"] * 3, log)
        self.assertEqual(set(served), {"200"}, log)
        self.assertEqual((self.request(100), log.count("Booting worker")), ("200", 4), log)
        self.assertIsNone(job.poll())
