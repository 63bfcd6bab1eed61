"""The kernel's three experiments on batching, rerun on builds of our own accounting code."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..build import SOURCE_DIR
from ..host import BenchError
from ..measure import Session, spread
from ..process import Allocator
from ..report import Findings, Table

TUNING_HEADERS = ("accounting/stock/tuning.h", "base/stat.h")

THREADS = 2  # A sender and a receiver.
PROJECTED_CPUS = 72
CONTENDED_UPDATE_NS = 100

MODEL = (
    f"The last column is a projection, not a measurement: {PROJECTED_CPUS} CPUs work as fast as "
    f"the {THREADS} measured here, until the shared counters saturate at one update every "
    f"{CONTENDED_UPDATE_NS} ns, an assumed cost of moving a contended cache line."
)


@dataclass(frozen=True)
class Experiment:
    title: str
    command: str
    counts: Mapping[int, int]  # How many messages to pass, by their size in bytes.
    variants: Mapping[str, Mapping[str, int]]  # Parameters of tuning.h, by label.


def _byte_stock(fixed_bytes: int, drains_to_counters: int) -> dict[str, int]:
    return {
        "CGM_OBJECT_OVERHEAD_BYTES": 8,
        "CGM_BYTE_STOCK_FIXED_BYTES": fixed_bytes,
        "CGM_BYTE_STOCK_DRAINS_TO_COUNTERS": drains_to_counters,
    }


EXPERIMENTS = {
    "byte-stock": Experiment(
        "Byte stock draining, with 8 extra bytes charged for each object",
        "messages",
        {4096: 1_000_000, 32: 3_000_000, 16: 3_000_000},
        {
            "above 4 KiB, to the counters": _byte_stock(4096, 1),
            "above 16 KiB, to the counters": _byte_stock(16384, 1),
            "above 4 KiB, to the page stock": _byte_stock(4096, 0),
            "our default": {"CGM_OBJECT_OVERHEAD_BYTES": 8},
        },
    ),
    "charge-batch": Experiment(
        "Charge batch in pages, with a 4 KiB byte stock, and min and low set at the top",
        "protected-messages",
        {10240: 400_000},
        {
            str(pages): {"CGM_BYTE_STOCK_FIXED_BYTES": 4096, "CGM_CHARGE_BATCH_PAGES": pages}
            for pages in (1, 32, 64, 128)
        },
    ),
    "stat-batch": Experiment(
        "Statistics batch in pages",
        "messages",
        {10240: 400_000},
        {
            "one shared atomic": {"CGM_STAT_BATCH_PAGES": 0},
            "32": {"CGM_STAT_BATCH_PAGES": 32},
            "1024": {"CGM_STAT_BATCH_PAGES": 1024},
            "only before 32 bits overflow": {"CGM_STAT_BATCH_PAGES": 524287},
        },
    ),
}


def _variant(session: Session, label: str, parameters: Mapping[str, int]) -> Allocator:
    for name in parameters:  # The compiler would accept a name that nothing reads.
        if not any(name in (SOURCE_DIR / header).read_text() for header in TUNING_HEADERS):
            raise BenchError(f"{' and '.join(TUNING_HEADERS)} have no parameter {name}")
    flags = " ".join(f"-D{name}={value}" for name, value in parameters.items())
    return Allocator(label, session.builder.library(flags), is_cgmalloc=True)


def _projected_per_ns(message_ns: float, updates_per_message: float) -> float:
    """Messages that all the projected CPUs pass in a nanosecond."""
    limited_by_cpus_ns = message_ns * THREADS / PROJECTED_CPUS
    return 1 / max(limited_by_cpus_ns, updates_per_message * CONTENDED_UPDATE_NS)


def _run_experiment(session: Session, experiment: Experiment) -> Table:
    header = ["Variant", "Bytes", "ns a message", "Shared updates per 1,000"]
    table = Table(
        experiment.title, [*header, f"Millions a second, {PROJECTED_CPUS} CPUs (projected)"]
    )
    variants = [_variant(session, *variant) for variant in experiment.variants.items()]
    for size_bytes, count in experiment.counts.items():
        job = session.native("tenants", experiment.command, count, size_bytes)
        for label, runs in session.compare(experiment.title, job, variants).items():
            message_ns = spread(runs).over(count / 1e9)
            updates = spread(runs, "counter_updates").median / count
            projected = 1000 * _projected_per_ns(message_ns.median, updates)
            cells = [message_ns.text(1), f"{1000 * updates:,.2f}", f"{projected:,.0f}"]
            table.rows.append([label, f"{size_bytes:,}", *cells])
    return table


def run(session: Session) -> Findings:
    tables = [_run_experiment(session, EXPERIMENTS[workload]) for workload in session.workloads]
    tables[-1].note = MODEL
    return Findings(tables)
