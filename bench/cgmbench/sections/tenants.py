"""What tenants cost in time and in memory."""

from dataclasses import dataclass, replace

from ..measure import Session, spread
from ..report import Findings, Table, at_most
from . import contrasts
from .contrasts import Case, Contrast, varying

PLAIN = Case("plain-pairs", 20_000_000)

CONTRASTS = {
    "shared-slabs": Contrast(
        "Requests on shared slabs: 100 tenants / 1",
        "tenants",
        *varying("requests", 150_000, 1, 100),
        1.35,
    ),
    "own-slabs": Contrast(
        "Requests of 100 tenants: under a footprint.max / on shared slabs",
        "tenants",
        Case("requests", 150_000, (100,)),
        Case("limited-requests", 150_000, (100,)),
        None,
    ),
    "cache": Contrast(
        "cgm_cache_alloc and free / malloc and free",
        "tenants",
        PLAIN,
        Case("cache-pairs", 20_000_000),
        1.25,
    ),
    # Nearly every free credits another tenant, so this prices the stocks, not the slabs.
    "evictions": Contrast(
        "Freeing random tenants' objects: 100 tenants / 1",
        "tenants",
        *varying("evictions", 60_000, 1, 100),
        None,
    ),
    "two-tenants": Contrast(
        "Enter, malloc, free, leave: 2 tenants / plain",
        "tenants",
        PLAIN,
        Case("scoped-pairs", 8_000_000, (2,)),
        3,
    ),
    "round-robin": Contrast(
        "Enter, malloc, free, leave: 1,000 tenants / plain",
        "tenants",
        PLAIN,
        Case("scoped-pairs", 3_000_000, (1000,)),
        8,
    ),
    # The time should be the same; a tenth allows for noise.
    "current": Contrast(
        "Reading CGM_CURRENT: 100,000 groups / 1",
        "tenants",
        *varying("read-current", 5_000_000, 1, 100_000),
        1.1,
    ),
    "neighbour": Contrast(
        "Beside a tenant at its limit: retrying / spinning",
        "tenants",
        Case("beside-spinner", 8_000_000),
        Case("beside-retrier", 8_000_000),
        1.1,
    ),
}


@dataclass(frozen=True)
class Figure:
    name: str
    label: str
    limit: float


# A command of native/tenants.c, its arguments, and the figures that it reports.
MEMORY = {
    "empty-groups": (
        (100_000,),
        [Figure("bytes_per_group", "Bytes per empty group, of 100,000", 512)],
    ),
    "small-tenants": (
        (1000, 20),
        [Figure("resident_per_live", "RSS over live bytes: 1,000 tenants of 20 objects", 1.15)],
    ),
    "cycles": (
        (1_000_000,),
        [
            # Flat: a leak of one byte a cycle would exceed this.
            Figure("resident_growth_kib", "A million tenants come and go: KiB of RSS gained", 512),
            Figure("live_drift_bytes", "A million tenants come and go: drift of live bytes", 0),
        ],
    ),
}


def run(session: Session) -> Findings:
    findings = contrasts.measure(session, "Tenants: time", CONTRASTS)
    table = Table("Tenants: memory", ["Measure", *(build.name for build in session.builds)])
    once = replace(session, rounds=1)  # Noise does not move these figures.
    for workload in session.workloads:
        if workload not in MEMORY:
            continue
        arguments, figures = MEMORY[workload]
        runs = once.compare(workload, once.native("tenants", workload, *arguments), once.builds)
        for figure in figures:
            values = [spread(each, figure.name).median for each in runs.values()]
            table.rows.append([figure.label, *(f"{value:,.2f}" for value in values)])
            findings.verdicts.append(at_most(figure.label, values[0], figure.limit))
    if table.rows:
        findings.tables.append(table)
    return findings
