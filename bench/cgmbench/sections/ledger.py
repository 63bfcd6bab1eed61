"""What a shared ledger costs a program, over a private one."""

import functools
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from .. import host, workloads
from ..measure import Session, interleave, spread
from ..process import Allocator
from ..report import Findings, Table, Verdict, at_most

# The patterns that reach the counters most, one that seldom does, and a real program.
SPEED_WORKLOADS = ("bursts", "tree", "pages", "large", "producer", "inherit", "lua")
SLOWDOWN_MAX = 1.03
JOIN_MAX_MS = 0.5
STARTS_PER_ROUND = 30


def _speed(session: Session, private: Allocator, shared: Allocator, findings: Findings) -> None:
    table = Table("Shared ledger: time, private = 1", ["Workload", "Shared", "Private"])
    ratios = []
    for workload in session.workloads:
        if workload not in SPEED_WORKLOADS:
            continue
        runs = session.compare(workload, workloads.job(session, workload), [private, shared])
        unit = spread(runs[private.name])
        ratio = spread(runs[shared.name]).over(unit.median)
        ratios.append(ratio.median)
        table.rows.append([workload, ratio.text(), unit.over(unit.median).text()])
    if ratios:
        mean = statistics.geometric_mean(ratios)
        table.rows.append(["geometric mean", f"{mean:.2f}", "1.00"])
        findings.tables.append(table)
        findings.verdicts.append(
            at_most("Shared ledger: mean time over private", mean, SLOWDOWN_MAX)
        )


def _start(session: Session, private: Allocator, shared: Allocator, findings: Findings) -> None:
    # Without the shim, which would add the making of three groups.
    start = functools.partial(session.launcher.run, command=["true"], shim=False)
    jobs = {
        "No preload": functools.partial(start, None),
        "Private ledger": functools.partial(start, private),
        "Shared ledger": functools.partial(start, shared),
    }
    runs = interleave("process start", jobs, STARTS_PER_ROUND * session.rounds)
    times_ms = {name: spread(each).over(1e-3) for name, each in runs.items()}
    rows = [[name, time_ms.text()] for name, time_ms in times_ms.items()]
    findings.tables.append(Table("From fork to the exit of true", ["Process", "ms"], rows))
    added_ms = times_ms["Shared ledger"].median - times_ms["Private ledger"].median
    measure = "Shared ledger: ms added to a process's start and exit"
    findings.verdicts.append(
        Verdict(measure, f"under {JOIN_MAX_MS}", f"{added_ms:.2f}", added_ms < JOIN_MAX_MS)
    )


def run(session: Session) -> Findings:
    findings = Findings()
    # In memory, as the default ledger is.
    with tempfile.TemporaryDirectory(prefix="cgmalloc-bench-", dir="/dev/shm") as directory:
        path = Path(directory) / "ledger"
        private = session.builds[0]
        shared = replace(private, name="shared", environment={"CGMALLOC_LEDGER": str(path)})
        session.launcher.run(shared, ["true"])
        if not path.exists():
            raise host.BenchError("CGMALLOC_LEDGER made no ledger")
        _speed(session, private, shared, findings)
        if "start" in session.workloads:
            _start(session, private, shared, findings)
    return findings
