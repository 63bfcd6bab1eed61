"""Tail latency, and the memory that an idle process keeps, beside the peers."""

from ..measure import Session, spread
from ..report import MIB, Findings, Table, Verdict, at_most

KIB = 1024
IDLE_MAX_MIB = 64

# The label; then the steps, live objects, least size and greatest size.
LATENCY = {
    "small": ("16 B to 2 KiB", 600_000, 50_000, 16, 2 * KIB),
    "large": ("8 to 256 KiB", 400_000, 1000, 8 * KIB, 256 * KIB),
}

# The label; then the least and greatest size.
IDLE = {
    "small": ("64 B to 8 KiB", 64, 8 * KIB),
    "large": ("8 KiB to 1 MiB", 8 * KIB, 1024 * KIB),
}

# The label, the figure and its limit as a multiple of glibc's; then the arguments.
MEMORY = {
    "phases": ("Phases of changing sizes: peak", "peak_bytes", 1.15, 100 * KIB * KIB),
    "small-threads": ("1,000 small threads: peak", "peak_bytes", 2, 1000),
    "trimmed": ("1 object in 200 stays: after a trim", "resident_bytes", None, 200),
}


def latency(session: Session) -> Findings:
    table = Table(
        "Latency of one malloc or free (ns)",
        ["Objects", "Percentile", *(allocator.name for allocator in session.allocators)],
        note="Includes one reading of the clock and, for malloc, the first write. "
        "100,000 stands for any longer time.",
        text_columns=2,
    )
    for workload in session.workloads:
        label, *arguments = LATENCY[workload]
        runs = session.compare(f"latency, {label}", session.native("probes", "latency", *arguments))
        for percentile, figure in (("50", "p50_ns"), ("99.9", "p999_ns")):
            cells = [f"{spread(each, figure).median:,.0f}" for each in runs.values()]
            table.rows.append([label, percentile, *cells])
    return Findings([table])


def idle(session: Session) -> Findings:
    table = Table(
        "RSS after 500 MiB is allocated and freed, with no further call (MiB)",
        ["Objects", *(allocator.name for allocator in session.allocators)],
        note="Objects are freed in random order, and RSS is read at once.",
    )
    findings = Findings([table])
    for workload in session.workloads:
        label, *arguments = IDLE[workload]
        runs = session.compare(f"idle, {label}", session.native("probes", "idle", *arguments))
        kept = {name: spread(each, "resident_bytes").median / MIB for name, each in runs.items()}
        table.rows.append([label, *(f"{mib:.1f}" for mib in kept.values())])
        for build in session.builds[:1]:
            mib = kept[build.name]
            measure = f"Idle after 500 MiB of {label}: MiB resident"
            findings.verdicts.append(
                Verdict(measure, f"under {IDLE_MAX_MIB}", f"{mib:.1f}", mib < IDLE_MAX_MIB)
            )
    return findings


def memory(session: Session) -> Findings:
    table = Table("RSS (MiB)", ["Case", *(allocator.name for allocator in session.allocators)])
    findings = Findings([table])
    for workload in session.workloads:
        label, figure, limit, argument = MEMORY[workload]
        runs = session.compare(label, session.native("probes", workload, argument))
        sizes = {name: spread(each, figure).median / MIB for name, each in runs.items()}
        table.rows.append([label, *(f"{mib:.1f}" for mib in sizes.values())])
        if limit is not None and session.builds and "glibc" in sizes:
            ratio = sizes[session.builds[0].name] / sizes["glibc"]
            findings.verdicts.append(at_most(f"{label} RSS over glibc's", ratio, limit))
    return findings
