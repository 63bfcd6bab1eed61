"""How often a growing heap writes what all threads share. Two cores cannot show contention."""

from ..measure import Session
from ..process import Allocator
from ..report import Findings, at_most

KIB = 1024
GROWTH_MIB = 128
WRITES_MAX = 8

# The label; then the least and greatest size.
SIZES = {
    "small": ("16 B to 8 KiB", 16, 8 * KIB),
    "large": ("16 to 256 KiB", 16 * KIB, 256 * KIB),
}


def run(session: Session) -> Findings:
    library = session.builder.library("-DCGM_COUNT_SHARED_WRITES=1")
    counting = Allocator("counting", library, is_cgmalloc=True)
    findings = Findings()
    for workload in session.workloads:
        label, *sizes = SIZES[workload]
        figures = session.native("tenants", "growth", GROWTH_MIB, *sizes)(counting).figures
        measure = f"Growth in objects of {label}: process-wide writes a MiB"
        findings.verdicts.append(at_most(measure, figures["writes_per_mib"], WRITES_MAX))
    return findings
