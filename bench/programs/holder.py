"""Holds memory outside malloc, in the way that its first argument names. The second is MiB."""

import mmap
import os
import sys
import time

MIB = 1 << 20
HOLD_SECONDS = 0.3


def touched(mebibytes: int, flags: int = mmap.MAP_PRIVATE) -> mmap.mmap:
    return mmap.mmap(-1, mebibytes * MIB, flags | mmap.MAP_POPULATE)


def steady(mebibytes: int) -> None:
    with touched(mebibytes):
        time.sleep(HOLD_SECONDS)


def burst(mebibytes: int) -> None:
    time.sleep(HOLD_SECONDS)
    touched(mebibytes).close()
    time.sleep(HOLD_SECONDS)


def merging(mebibytes: int) -> None:
    """Keeps splitting its mapping and letting it merge."""
    with touched(mebibytes) as memory:
        end = time.monotonic() + HOLD_SECONDS
        while time.monotonic() < end:
            for advice in (mmap.MADV_DONTFORK, mmap.MADV_DOFORK):
                for offset in range(0, len(memory), MIB):
                    memory.madvise(advice, offset, mmap.PAGESIZE)


def forking(mebibytes: int) -> None:
    """Shares private and shared pages with children that come and go."""
    with touched(mebibytes // 2), touched(mebibytes // 2, mmap.MAP_SHARED) as shared:
        end = time.monotonic() + HOLD_SECONDS
        while time.monotonic() < end:
            for _ in range(4):
                if os.fork() == 0:
                    os._exit(sum(shared[::mmap.PAGESIZE]))
            for _ in range(4):
                os.wait()


def tree(mebibytes: int) -> None:
    """Four workers share half and have an eighth each. Prints the sum of the kernel's Pss."""
    with touched(mebibytes // 2):
        pids = [os.getpid()]
        while len(pids) <= 4:
            pids.append(os.fork())
            if pids[-1] == 0:
                with touched(mebibytes // 8):
                    time.sleep(4 * HOLD_SECONDS)
                os._exit(0)
        time.sleep(3 * HOLD_SECONDS)
        print("tree_bytes", sum(map(proportional_bytes, pids)))
        for _ in pids[1:]:
            os.wait()


def proportional_bytes(pid: int) -> int:
    with open(f"/proc/{pid}/smaps_rollup") as lines:
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("Pss:"))


WAYS = {way.__name__: way for way in (steady, burst, merging, forking, tree)}
WAYS[sys.argv[1]](int(sys.argv[2]))
