"""How much memory one tenant can keep from the others."""

from ..measure import Session
from ..report import MIB, Findings, at_most

FRAGMENTING_THREADS = (1, 16)
ONE_IN = (20, 100)
DROPPED = {"dropped": "objects", "dropped-database": "SQLite rows"}
WORKLOADS = {name: ("libsqlite3.so",) for name in ("fragmenting", *DROPPED)}


def _figures(session: Session, command: str, argument: int) -> dict[str, float]:
    return session.native("isolation", command, argument)(session.builds[0]).figures


def run(session: Session) -> Findings:
    findings = Findings()
    add = findings.verdicts.append
    for threads in FRAGMENTING_THREADS if "fragmenting" in session.workloads else ():
        figures = _figures(session, "fragmenting", threads)
        ratio = (figures["peak_bytes"] - figures["before_bytes"]) / figures["allowed_bytes"]
        measure = f"Fragmenting tenant, {threads}-threaded: peak RSS over its limit"
        add(at_most(measure, ratio, 1.25))
    for workload in (name for name in session.workloads if name in DROPPED):
        for one_in in ONE_IN:
            figures = _figures(session, workload, one_in)
            live_mib = figures["live_bytes"] / MIB
            measure = f"Big tenant dropped, 1 in {one_in} {DROPPED[workload]} stays: MiB resident"
            limit_mib = round(3 * live_mib + 16)
            add(at_most(measure, figures["left_bytes"] / MIB, limit_mib, f"{live_mib:.1f} live"))
    return findings
