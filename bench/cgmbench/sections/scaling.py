"""Time per operation with ten times the live heap, threads or tenants."""

from ..measure import Session
from ..report import Findings
from . import contrasts
from .contrasts import Contrast, varying

LIMIT = 1.5

CONTRASTS = {
    "small-heap": Contrast(
        "Live small objects: 500,000 / 50,000",
        "probes",
        *varying("heap", 6_000_000, 50_000, 500_000, 16, 256),
        LIMIT,
    ),
    "large-heap": Contrast(
        "Live large objects: 3,000 / 300",
        "probes",
        *varying("heap", 300_000, 300, 3000, 8192, 65536),
        LIMIT,
    ),
    "threads": Contrast(
        "Threads: 640 / 64", "probes", *varying("threads", 19_200_000, 64, 640), LIMIT
    ),
    "tenants": Contrast(
        "Tenants in turn: 1,000 / 100",
        "tenants",
        *varying("scoped-pairs", 3_000_000, 100, 1000),
        LIMIT,
    ),
    "many-tenants": Contrast(
        "Tenants in turn: 10,000 / 1,000",
        "tenants",
        *varying("scoped-pairs", 3_000_000, 1000, 10_000),
        LIMIT,
    ),
}


def run(session: Session) -> Findings:
    return contrasts.measure(session, "Ten times the load", CONTRASTS)
