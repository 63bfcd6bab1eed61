"""Tables and verdicts, as terminal text or Markdown."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field

from .measure import Spread

MIB = 1 << 20


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    note: str = ""
    text_columns: int = 1  # The rest hold numbers.

    def _padded(self) -> list[list[str]]:
        lines = [self.header, *self.rows]
        widths = [max(3, *map(len, column)) for column in zip(*lines)]
        return [
            [
                cell.ljust(width) if index < self.text_columns else cell.rjust(width)
                for index, (cell, width) in enumerate(zip(line, widths))
            ]
            for line in lines
        ]

    def as_text(self) -> str:
        header, *rows = self._padded()
        lines = [header, ["-" * len(cell) for cell in header], *rows]
        body = ["  ".join(line).rstrip() for line in lines]
        return "\n".join([self.title, "", *body, *textwrap.wrap(self.note, 100), ""])

    def as_markdown(self) -> str:
        rule = ["---" if index < self.text_columns else "---:" for index in range(len(self.header))]
        body = [f"| {' | '.join(line)} |" for line in [self.header, rule, *self.rows]]
        note = [textwrap.fill(self.note, 100), ""] if self.note else []
        return "\n".join([f"### {self.title}", "", *body, "", *note])


@dataclass
class Verdict:
    measure: str
    target: str
    result: str
    met: bool


def at_most(measure: str, value: float, limit: float, detail: str = "") -> Verdict:
    result = f"{value:,.2f} ({detail})" if detail else f"{value:,.2f}"
    return Verdict(measure, f"at most {limit:g}", result, value <= limit)


@dataclass
class Panel:
    """Part of the chart: ratios by workload, then by allocator."""

    title: str
    ratios: dict[str, dict[str, Spread]]


@dataclass
class Findings:
    tables: list[Table] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    panels: list[Panel] = field(default_factory=list)


def verdict_table(verdicts: Sequence[Verdict], note: str) -> Table:
    rows = [
        [verdict.measure, verdict.target, verdict.result, "met" if verdict.met else "MISSED"]
        for verdict in verdicts
    ]
    return Table("Targets", ["Measure", "Target", "Result", "Verdict"], rows, note, text_columns=4)
