"""Times one Python function: budgeted.py FUNCTION bare|budget."""

import collections
import contextlib
import importlib
import json
import sys
import time

RECORDS = [{"id": n, "name": f"user {n}", "tags": ["a", f"t{n % 50}"]} for n in range(2000)]
TEXT = " ".join(f"Word{n * n % 997}" for n in range(10_000))


def documents() -> int:
    by_tag = collections.defaultdict(list)
    for record in json.loads(json.dumps(RECORDS)):
        by_tag[record["tags"][1]].append(record["name"].upper())
    return len(sorted(by_tag.items()))


def words() -> int:
    counts: dict[str, int] = {}
    for word in TEXT.split():
        counts[word.lower()] = counts.get(word.lower(), 0) + 1
    return len(counts)


def integers() -> int:
    """The worst case: nearly every operation makes an object and frees another."""
    total = 0
    for n in range(30_000):
        total += n * n % 1009
    return total


def main(name: str, mode: str) -> None:
    function = {"documents": documents, "words": words, "integers": integers}[name]
    budget = importlib.import_module("cgmalloc").budget
    start = time.perf_counter()
    for _ in range(50):
        with budget("1G") if mode == "budget" else contextlib.nullcontext():
            result = function()
    print(f"seconds {time.perf_counter() - start}\nThe result is {result}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
