#!/usr/bin/env python3
"""Checks that includes and calls point down the layers and form no cycle, that the core needs
nothing around it, and that glibc stays in one folder."""

import argparse
import graphlib
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# The layers, lowest first. A file may include from its own folder and from the rows before
# its own. Folders that share a row may not include from each other.
PUBLIC = ["include", "formats"]
LIBRARY = [
    "base",
    "accounting/ledger",
    "accounting/stock",
    "accounting",
    "accounting/shared",
    "accounting/pressure",
    "alloc/page",
    "alloc/slab",
    "alloc/object",
    "alloc/profile",
    "alloc/libc",
    "alloc/libc/shared",
    "api",
]
COMMAND = ["cli/common", "cli/profile", "cli/view cli/run", "cli"]

# The core can be read and built alone. These are its folders, and its modules in other folders.
CORE = [
    "formats/writer", "base", "accounting/ledger", "accounting/stock", "accounting",
    "alloc/page", "alloc/slab", "alloc/object",
    "alloc/libc/malloc", "alloc/libc/fork", "alloc/libc/seam",
    "alloc/libc/glibc/process", "alloc/libc/glibc/fork_locks",
    "alloc/libc/musl/process", "alloc/libc/musl/fork_locks",
    "alloc/libc/startup", "alloc/libc/environment",
]

# Declares the only functions that may be called up the layers, or out of the core.
HOOKS = Path("base/hooks.h")

RANKS = {
    folder: rank for rank, row in enumerate(PUBLIC + LIBRARY + COMMAND) for folder in row.split()
}
LIBRARY_FOLDERS = " ".join(LIBRARY).split()
FREE_OF_ACCOUNTING = ["alloc/page", "alloc/slab"]
OUTSIDE_THE_LAYERS = re.compile(r"bench|bindings|cmake|examples|tests|build.*|\..*")

# Each C library's folder counts as part of the one that holds it. A build takes one of them.
LIBC_FOLDERS = ("glibc", "musl")
SEAM = Path("alloc/libc/seam.h")
GLIBC_FOLDER = "alloc/libc"
GLIBC_HEADER = re.compile(r"(gnu|bits)/.*|sys/(single_threaded|rseq)\.h|(execinfo|mcheck)\.h")
GLIBC_NAME = re.compile(
    r"\b(?:(?:__libc_|_IO_|_dl_|_rtld_|__nptl_|__rseq_|gnu_get_libc_)\w+|__GLIBC\w+|\w+_np"
    r"|dlvsym|dlmopen|RTLD_DEEPBIND|mallinfo2?|__register_atfork|__curbrk)\b"
)

INCLUDE = re.compile(r'\s*#\s*include\s*["<](.+?)[">]')
STRING = re.compile(r'"(\\.|[^"\\])*"')
CALL = re.compile(r"(?<![\w.])(?<!->)(\w+)\s*\(")  # Or a declaration.
DEFINITION = re.compile(r"^(\w[^;{}=#]*?)\b(\w+)\((?:[^;{}()]|\([^;{}()]*\))*\)\s*\{", re.M)
LITERAL_OR_COMMENT = re.compile(r""""(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'|//[^\n]*|/\*.*?\*/""", re.S)


@dataclass(frozen=True)
class Include:
    """One file of the project including another. The paths are relative to the root."""

    source: Path
    line_number: int
    target: Path

    def __str__(self) -> str:
        return f"{self.source}:{self.line_number}: includes {self.target}"


def find_sources(root: Path) -> list[Path]:
    tops = [top for top in root.iterdir() if not OUTSIDE_THE_LAYERS.fullmatch(top.name)]
    paths = [path for top in tops for path in (top, *top.rglob("*"))]
    return sorted(path.relative_to(root) for path in paths if path.suffix in (".c", ".h", ".hpp"))


def code_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields each line with its number, and without its comments."""

    def blank_comment(match: re.Match[str]) -> str:
        return " " + "\n" * match[0].count("\n") if match[0].startswith("/") else match[0]

    yield from enumerate(LITERAL_OR_COMMENT.sub(blank_comment, path.read_text()).split("\n"), 1)


def find_includes(root: Path, source: Path) -> Iterator[Include]:
    for line_number, line in code_lines(root / source):
        if match := INCLUDE.match(line):
            places = (source.parent, Path(), Path("include"))
            candidates = (Path(os.path.normpath(place / match[1])) for place in places)
            if target := next((path for path in candidates if (root / path).is_file()), None):
                yield Include(source, line_number, target)


def layer_of(path: Path) -> str:
    return str(Path(*(part for part in path.parent.parts if part not in LIBC_FOLDERS)))


def is_in_library(path: Path) -> bool:
    return layer_of(path) in LIBRARY_FOLDERS


def is_in_core(path: Path) -> bool:
    return str(path.parent) in CORE or str(path.with_suffix("")) in CORE


def leaves_core(source: Path, target: Path) -> bool:
    return is_in_core(source) and is_in_library(target) and not is_in_core(target)


def why_forbidden(include: Include) -> str | None:
    own, other = layer_of(include.source), layer_of(include.target)
    if own not in RANKS:
        return None
    if other not in RANKS:
        return f"{other}/ is in no layer"
    for libc in LIBC_FOLDERS:
        if libc in include.target.parts and libc not in include.source.parts:
            return f"that is only for {libc}: call it through {SEAM}"
    if RANKS[other] > RANKS[own]:
        return f"that points up the layers: {other}/ is above {own}/"
    if RANKS[other] == RANKS[own] and own != other:
        return f"{other}/ is beside {own}/, not below it"
    if own in FREE_OF_ACCOUNTING and include.target.parts[0] == "accounting":
        return f"{own}/ must include nothing from accounting/"
    if own not in LIBRARY_FOLDERS and other in LIBRARY_FOLDERS:
        return "the command may use the library only through its public header"
    if leaves_core(include.source, include.target):
        return f"that is not in the core: call it through {HOOKS}"
    return None


def find_cycles(includes: list[Include]) -> Iterator[str]:
    """A module is a .c with its .h. Each cycle that is reported is cut, to find the next."""
    graph: dict[Path, dict[Path, Include]] = {}
    for include in includes:
        source, target = include.source.with_suffix(""), include.target.with_suffix("")
        if source != target:
            graph.setdefault(source, {}).setdefault(target, include)
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
        steps = [f"\n    {graph[source][target]}" for source, target in zip(cycle, cycle[1:])]
        yield f"these modules form a cycle: {' -> '.join(map(str, cycle))}{''.join(steps)}"
        del graph[cycle[0]][cycle[1]]


def find_calls(path: Path) -> Iterator[tuple[int, str]]:
    for line_number, line in code_lines(path):
        for name in CALL.findall(STRING.sub("", line)):
            yield line_number, name


def find_definitions(path: Path) -> dict[str, bool]:
    """The functions that a file defines, and whether other files can call each."""
    text = "\n".join(STRING.sub("", line) for _, line in code_lines(path))
    return {name: "static" not in words.split() for words, name in DEFINITION.findall(text)}


def find_upward_calls(root: Path, sources: list[Path]) -> Iterator[str]:
    """An include cannot show these: the declaration is in a low header, or in the caller."""
    definitions = {source: find_definitions(root / source) for source in sources}
    homes = {
        name: source
        for source, names in definitions.items() if source.suffix == ".c"
        for name, is_external in names.items() if is_external
    }
    hooks = {name for _, name in find_calls(root / HOOKS)} if HOOKS in sources else set()
    for source in sources:
        for line_number, name in find_calls(root / source):
            if source == SEAM or name not in homes or name in hooks or name in definitions[source]:
                continue
            home = homes[name]
            if RANKS[layer_of(home)] > RANKS[layer_of(source)] or leaves_core(source, home):
                yield f"{source}:{line_number}: {name} is defined in {home}: declare it in {HOOKS}"


def find_glibc_uses(root: Path, source: Path) -> Iterator[str]:
    for line_number, line in code_lines(root / source):
        if match := INCLUDE.match(line):
            names = [match[1]] if GLIBC_HEADER.fullmatch(match[1]) else []
        else:
            names = GLIBC_NAME.findall(line)
        for name in names:
            yield f"{source}:{line_number}: {name} is glibc's own, and belongs in {GLIBC_FOLDER}/"


def find_faults(root: Path) -> Iterator[str]:
    sources = find_sources(root)
    if not sources:
        yield f"{root}: there are no C files here"
    for folder in sorted(set(map(layer_of, sources)) - RANKS.keys()):
        yield f"{folder}/ is in no layer: add it to the table in scripts/check_layers.py"

    allowed = []
    for source in sources:
        for include in find_includes(root, source):
            if reason := why_forbidden(include):
                yield f"{include}, but {reason}"
            else:
                allowed.append(include)
        if is_in_library(source) and not source.is_relative_to(GLIBC_FOLDER):
            yield from find_glibc_uses(root, source)
    yield from find_cycles(allowed)
    yield from find_upward_calls(root, list(filter(is_in_library, sources)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "root", nargs="?", type=Path, default=Path(__file__).resolve().parents[1],
        help="the tree to check (default: this checkout)",
    )
    parser.add_argument("--list-core", action="store_true", help="only print the core's files")
    arguments = parser.parse_args()
    root = arguments.root
    if not root.is_dir():
        parser.error(f"{root} is not a folder")
    if arguments.list_core:
        print(*filter(is_in_core, find_sources(root)), sep="\n")
        return 0
    faults = list(find_faults(root))
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
