"""Serves 1,000 tenants with asyncio and four threads. Every tenth is a runaway: half of those in
the task itself, and half in the work that it hands to a thread."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import cgmalloc


def render(rows: list[bytes], is_runaway: bool) -> int:
    page = bytearray(rows[0])
    while is_runaway:
        page += rows[0]
    return len(page)


async def serve(number: int) -> int:
    rows: list[bytes] = []
    while number % 20 == 0 or len(rows) < 10:
        rows.append(bytes(4000))
        await asyncio.sleep(0)
    return await asyncio.to_thread(render, rows, number % 20 == 10)


async def has_failed(number: int, budget: cgmalloc.budget) -> bool:
    with budget:
        try:
            await serve(number)
        except MemoryError:
            return True
    return False


async def main() -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(4))
    budgets = [cgmalloc.budget("512K") for _ in range(1000)]
    failed = await asyncio.gather(*map(has_failed, range(1000), budgets))
    runaways = sum(failed[::10])
    print(f"{runaways} runaways and {sum(failed) - runaways} others failed")


if __name__ == "__main__":
    asyncio.run(main())
