"""Runs one command under one allocator and reads what it reports."""

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import host
from .build import Builder

TIMEOUT_SECONDS = 120

# Nothing is inherited, so that no allocator is tuned by accident.
BASE_ENVIRONMENT = {"PATH": host.SEARCH_PATH, "LC_ALL": "C"}


@dataclass(frozen=True)
class Allocator:
    name: str
    library: Path
    is_cgmalloc: bool = False
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Run:
    figures: dict[str, float]  # From the "name value" lines.
    output: str  # All other lines, which must not depend on the allocator.


@contextlib.contextmanager
def started(command: Sequence[str], stdin: Path | None = None) -> Iterator["subprocess.Popen[str]"]:
    """Starts a command in a process group of its own, which does not outlive the block."""
    with open(stdin or os.devnull, "rb") as source, subprocess.Popen(
        command,
        stdin=source,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=BASE_ENVIRONMENT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def finish(process: "subprocess.Popen[str]") -> Run:
    command = " ".join(process.args) if isinstance(process.args, list) else str(process.args)
    try:
        stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise host.BenchError(f"no result after {TIMEOUT_SECONDS} s from\n  {command}") from None
    # The loader only warns about a library that it cannot preload.
    if process.returncode != 0 or "cannot be preloaded" in stderr:
        said = (stderr or stdout).strip()
        raise host.BenchError(f"status {process.returncode} from\n  {command}\n{said}")
    run = Run({}, "")
    for line in stdout.splitlines(keepends=True):
        if figure := re.fullmatch(r"([a-z0-9_]+) (-?\d[\d.e+-]*)\n", line):
            run.figures[figure[1]] = float(figure[2])
        else:
            run.output += line
    return run


class Launcher:
    def __init__(self, builder: Builder, environment: Mapping[str, str]) -> None:
        self._builder = builder
        self._environment = environment

    def wrap(
        self, allocator: Allocator | None, command: Sequence[str], shim: bool = True
    ) -> list[str]:
        """The command line that measures `command`, which may begin with NAME=VALUE words."""
        variables = {}
        if allocator is not None:
            preload = [self._builder.shim(), allocator.library] if shim else [allocator.library]
            variables = {
                **self._environment,
                **allocator.environment,
                "LD_PRELOAD": ":".join(map(str, preload)),
                "BENCH_ALLOCATOR": str(allocator.library),
            }
        settings = [f"{name}={value}" for name, value in variables.items()]
        return [self._builder.program("launch"), *settings, *command]

    def run(
        self,
        allocator: Allocator | None,
        command: Sequence[str],
        stdin: Path | None = None,
        shim: bool = True,
    ) -> Run:
        """A program that does not time itself gets its wall time as "seconds"."""
        with started(self.wrap(allocator, command, shim), stdin) as process:
            run = finish(process)
        run.figures.setdefault("seconds", run.figures["wall_seconds"])
        return run
