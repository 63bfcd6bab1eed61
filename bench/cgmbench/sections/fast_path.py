"""The instructions of malloc and free, counted by callgrind and then disassembled."""

import collections
import platform
import re
import subprocess
from pathlib import Path

from .. import host
from ..measure import Session
from ..process import Allocator
from ..report import Findings, Table, Verdict

PAIR_COUNT = 100_000
INSTRUCTIONS_MAX = 60

# x86-64, as objdump prints it. An xchg with memory is locked without the prefix.
ATOMIC = re.compile(r"^lock\b|^xchg.*[(:]")
STACK_FRAME = re.compile(r"^(push|call|enter)|%rsp")


def _executions(profile: Path, library: Path, library_address: int) -> dict[int, int]:
    """How often each offset in the library ran."""
    counts: dict[int, int] = collections.Counter()
    extent = range(library_address, library_address + library.stat().st_size)
    owner = Path()
    lines = iter(profile.read_text().splitlines())
    for line in lines:
        if line.startswith("ob="):
            owner = Path(line.removeprefix("ob=")).resolve()
        elif line.startswith("calls="):
            next(lines)  # The callee's total, which is also listed under the callee.
        elif line.startswith("0x"):
            address, count = (int(word, 0) for word in line.split())
            if owner == library:
                counts[address] += count
            elif owner.name == "???" and address in extent:  # Code outside .text, as tcmalloc's is.
                counts[address - library_address] += count
    return counts


def _profile(session: Session, allocator: Allocator) -> dict[int, int]:
    profile = session.scratch_dir / "callgrind.out"
    command = [host.locate("valgrind"), "--tool=callgrind", f"--callgrind-out-file={profile}"]
    command += ["--toggle-collect=counted_pairs*", "--dump-instr=yes", "--dump-line=no"]
    command += ["--compress-pos=no", "--compress-strings=no"]
    command += [session.builder.program("probes"), "pairs", str(PAIR_COUNT)]
    library_address = int(session.launcher.run(allocator, command).figures["library_address"])
    counts = _executions(profile, allocator.library.resolve(), library_address)
    if max(counts.values(), default=0) < PAIR_COUNT / 2:
        raise host.BenchError(f"callgrind saw no calls into {allocator.library}")
    return counts


def _disassemble(library: Path, addresses: list[int]) -> list[str]:
    command = [host.locate("objdump"), "--disassemble", "--no-show-raw-insn", str(library)]
    command += [f"--start-address={min(addresses)}", f"--stop-address={max(addresses) + 16}"]
    listing = subprocess.run(command, capture_output=True, text=True).stdout
    found = re.findall(r"^ *([0-9a-f]+):\t(.+)$", listing, re.MULTILINE)
    instructions = {int(address, 16): text for address, text in found}
    if not instructions.keys() >= set(addresses):
        raise host.BenchError(f"objdump and callgrind disagree about {library}")
    return [instructions[address] for address in addresses]


def run(session: Session) -> Findings:
    if platform.machine() != "x86_64":
        return Findings([Table("Fast path", ["Measured on x86-64 only"])])
    table = Table(
        "Instructions in one malloc and free of 64 bytes",
        ["Allocator", "Fast path", "Atomic", "Using the stack", "Mean, with slow paths"],
        note="The fast path is every instruction of the library that most pairs execute.",
    )
    findings = Findings([table])
    listings = []
    for allocator in session.allocators:
        counts = _profile(session, allocator)
        hot = [address for address in counts for _ in range(round(counts[address] / PAIR_COUNT))]
        path = _disassemble(allocator.library, sorted(hot))
        listings.append("\n\t".join([f"{allocator.name}:", *path]) + "\n")
        atomic = sum(1 for text in path if ATOMIC.search(text))
        stack = sum(1 for text in path if STACK_FRAME.search(text))
        mean = sum(counts.values()) / PAIR_COUNT
        table.rows.append([allocator.name, str(len(path)), str(atomic), str(stack), f"{mean:.1f}"])
        if allocator in session.builds[:1]:
            findings.verdicts.append(
                Verdict(
                    "Fast path: instructions, atomic, using the stack",
                    f"at most {INSTRUCTIONS_MAX}, 0, 0",
                    f"{len(path)}, {atomic}, {stack}",
                    len(path) <= INSTRUCTIONS_MAX and atomic == 0 and stack == 0,
                )
            )
    (session.builder.directory / "fast-path.txt").write_text("\n".join(listings))
    return findings
