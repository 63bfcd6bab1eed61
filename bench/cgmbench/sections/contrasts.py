"""Measurements of one form: the time of an operation in a hard case over that in an easy one."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..measure import Session, spread
from ..report import Findings, Table, at_most


@dataclass(frozen=True)
class Case:
    """A command of a program in native/. Both cases of a contrast take steps of equal length."""

    command: str
    steps: int
    arguments: tuple[int, ...] = ()


@dataclass(frozen=True)
class Contrast:
    label: str
    program: str  # Peers can run "probes"; "tenants" needs cgmalloc.
    easy: Case
    hard: Case
    limit: float | None


def varying(command: str, steps: int, easy: int, hard: int, *rest: int) -> tuple[Case, Case]:
    """Two cases that differ in the first argument after the steps."""
    return Case(command, steps, (easy, *rest)), Case(command, steps, (hard, *rest))


def measure(session: Session, title: str, contrasts: Mapping[str, Contrast]) -> Findings:
    chosen = [contrasts[workload] for workload in session.workloads if workload in contrasts]
    with_peers = any(contrast.program == "probes" for contrast in chosen)
    names = [each.name for each in (session.allocators if with_peers else session.builds)]
    table = Table(title, ["Time ratio", *names, f"ns a step, {session.builds[0].name}"])
    findings = Findings([table] if chosen else [])
    for contrast in chosen:
        cases = (contrast.easy, contrast.hard)
        jobs = [session.native(contrast.program, c.command, c.steps, *c.arguments) for c in cases]
        allocators = session.allocators if contrast.program == "probes" else session.builds
        runs = session.compare_jobs(contrast.label, jobs, allocators)
        step_ns = {
            name: [spread(each).over(case.steps / 1e9) for case, each in zip(cases, both)]
            for name, both in runs.items()
        }
        ratios = {name: hard.over(easy.median) for name, (easy, hard) in step_ns.items()}
        ours = session.builds[0].name
        easy, hard = step_ns[ours]
        cells = [ratios[name].text() if name in ratios else "" for name in names]
        table.rows.append([contrast.label, *cells, f"{hard.median:,.1f} / {easy.median:,.1f}"])
        if contrast.limit is not None:
            findings.verdicts.append(at_most(contrast.label, ratios[ours].median, contrast.limit))
    return findings
