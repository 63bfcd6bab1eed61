"""What CGMALLOC_CHECKS=1 costs."""

import statistics
from dataclasses import replace

from .. import workloads
from ..measure import Session, spread
from ..report import Findings, Table, at_most

SLOWDOWN_MAX = 1.05


def run(session: Session) -> Findings:
    plain = session.builds[0]
    checked = replace(plain, name="checked", environment={"CGMALLOC_CHECKS": "1"})
    table = Table("Heap checks: time, off = 1", ["Workload", "On"])
    ratios = []
    for workload in session.workloads:
        runs = session.compare(workload, workloads.job(session, workload), [plain, checked])
        ratio = spread(runs[checked.name]).over(spread(runs[plain.name]).median)
        ratios.append(ratio.median)
        table.rows.append([workload, ratio.text()])
    mean = statistics.geometric_mean(ratios)
    return Findings([table], [at_most("Programs: mean time with checks on", mean, SLOWDOWN_MAX)])
