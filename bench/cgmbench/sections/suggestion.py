"""cgmalloc run's suggested_max, against the smallest budget under which each job passes."""

import json
import math
import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from .. import host
from ..build import SOURCE_DIR
from ..measure import Session
from ..process import TIMEOUT_SECONDS, started
from ..report import MIB, Findings, Table, Verdict, at_most

# What each job needs installed, and its script, which runs in a copy of programs/.
JOBS = {
    "java": (("java",), "java -cp classes Sessions 300000"),
    "java-keeps": (("java",), "java -cp classes Sessions 20000"),
    "javac": (("javac",), "javac -d out Sessions.java"),
    "node": (("node",), "node orders.js"),
    "go": (("go",), 'gofmt -l "$(go env GOROOT)"/src/cmd/compile/internal/ssa/rewriteA*.go'),
    "python": (("python3",), "python3 documents.py"),
    "g++": (("g++",), "g++ -O1 -c -o /dev/null word_index.cpp"),
    "xz": (("xz",), "head -c 1000000 lines | xz -6 -T1"),
    "sort": ((), "sort -T . lines"),
    "make": (("make", "cc"), "make -rs -j4"),
    "sqlite3": (("sqlite3",), "sqlite3 <orders.sql"),
    "git": ((), "rm -rf .git && git init -q && git add lines && git write-tree && git gc -q"),
    "lua": (("lua5.4",), "lua5.4 tables.lua"),
    "jq": (("jq",), "jq -n -f groups.jq"),
    "perl": ((), "perl -ne '$seen{substr $_, 0, 6}++' lines"),
    "numpy": (("python3", "numpy"), "/usr/bin/python3 images.py"),
}
WORKLOADS = {name: needs for name, (needs, _) in JOBS.items()}

# The --count-only max of each run that is asked for a suggestion, over the smallest that passes.
FACTORS = (3, 1.25)

RATIO_MAX = 1.5
LEAST_MIB = 2
PRECISION = 1.08
PATIENCE = 10  # A job that takes this many times as long is only collecting garbage.


def _prepare(folder: Path, has_java: bool) -> None:
    shutil.copytree(SOURCE_DIR / "bench/programs", folder)
    generator = random.Random(1)
    (folder / "lines").write_text(
        "".join(f"{generator.getrandbits(160):x}\n" for _ in range(400000)))
    units = " ".join(path.stem for path in sorted((SOURCE_DIR / "accounting/ledger").glob("*.c")))
    (folder / "Makefile").write_text(
        f"all: {units} ;\n%: {SOURCE_DIR}/accounting/ledger/%.c ; cc -O1 -w -D_GNU_SOURCE "
        f"-I{SOURCE_DIR} -I{SOURCE_DIR}/include -c -o /dev/null $<\n")
    if has_java:
        subprocess.run([host.locate("javac"), "-d", "classes", "Sessions.java"],
                       cwd=folder, check=True)


class Job:
    def __init__(self, session: Session, folder: Path, ledger: Path, script: str) -> None:
        self._report = folder / "report.json"
        self._run = [session.builder.command(), "run", "--ledger", str(ledger),
                     "--report", str(self._report)]
        self._command = ["sh", "-c", f'cd "$0" && {script} >/dev/null', str(folder)]
        self.timeout_seconds: float = TIMEOUT_SECONDS

    def passes(self, options: str) -> bool:
        with started([*self._run, *options.split(), "--", *self._command]) as process:
            try:
                process.communicate(timeout=self.timeout_seconds)
            except subprocess.TimeoutExpired:
                return False
            return process.returncode == 0

    def suggested_mib(self, options: str) -> int:
        if not self.passes(options):
            raise host.BenchError(f"'{self._command[2]}' failed with the options '{options}'")
        return int(json.loads(self._report.read_text())["suggested_max"]) // MIB

    def smallest_mib(self, passing: int) -> int:
        failing = LEAST_MIB
        while passing > max(failing * PRECISION, failing + 1):
            middle = max(round(math.sqrt(failing * passing)), failing + 1)
            if self.passes(f"--max {middle}M"):
                passing = middle
            else:
                failing = middle
        return passing


def run(session: Session) -> Findings:
    ways = ["no budget", *(f"{factor} times" for factor in FACTORS)]
    table = Table(
        "The suggested max, MiB, and its ratio to the smallest that passes",
        ["Job", "Smallest", *(f"From {way}" for way in ways), "Failed reruns"],
        note="The runs that were asked had no budget, or --count-only and a max of so many times "
             f"the smallest. Reruns under each suggestion: {session.rounds}.")
    folder = session.scratch_dir / "suggestion"
    _prepare(folder, any(name.startswith("java") for name in session.workloads))
    worst = [(0.0, "")] * len(ways)
    failures = 0
    with tempfile.TemporaryDirectory(prefix="cgmalloc-bench-", dir="/dev/shm") as directory:
        for name in session.workloads:
            job = Job(session, folder, Path(directory) / "ledger", JOBS[name][1])
            start = time.monotonic()
            suggested = [job.suggested_mib("")]
            job.timeout_seconds = PATIENCE * max(time.monotonic() - start, 1)
            smallest = job.smallest_mib(suggested[0])
            suggested += [job.suggested_mib(f"--count-only --max {round(smallest * factor)}M")
                          for factor in FACTORS]
            failed = sum(not job.passes(f"--max {mib}M")
                         for mib in list(set(suggested)) * session.rounds)
            failures += failed
            worst = [max(most, (mib / smallest, name)) for most, mib in zip(worst, suggested)]
            table.rows.append([name, str(smallest),
                               *(f"{mib} ({mib / smallest:.2f})" for mib in suggested),
                               str(failed)])
    verdicts = [Verdict("suggested_max: reruns that fail", "none", str(failures), failures == 0)]
    for way, (ratio, name) in zip(ways, worst):
        verdicts.append(at_most(f"suggested_max from {way} / the smallest", ratio, RATIO_MAX, name))
    return Findings([table], verdicts)
