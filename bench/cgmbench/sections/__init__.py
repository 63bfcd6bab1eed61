"""The sections of the benchmark, in the order in which they run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..measure import Session
from ..report import Findings
from ..workloads import PATTERN_STEPS, PROGRAMS
from . import speed


@dataclass(frozen=True)
class Section:
    summary: str
    run: Callable[[Session], Findings]
    workloads: Mapping[str, Sequence[str]]  # With what each needs installed.
    rounds: int
    needs_cgmalloc: bool = False


def _needing(workloads: Iterable[str], *needs: str) -> dict[str, Sequence[str]]:
    return {name: needs for name in workloads}


SECTIONS = {
    "synthetic": Section("allocation patterns", speed.synthetic, _needing(PATTERN_STEPS), 7),
    "programs": Section("real programs", speed.programs, PROGRAMS, 7),
}
