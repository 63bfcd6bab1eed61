"""Containers of many sizes, built in threads and checked again in a forked child."""

import hashlib
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor


def build(seed):
    generator = random.Random(seed)
    table = {}
    for _ in range(10_000):
        row = table.setdefault(str(generator.randrange(500)), [])
        row.append("x" * generator.randrange(1 << generator.randrange(12)))
        if generator.random() < 0.02:
            row.clear()
    return table


def digest(tables):
    return hashlib.sha256(json.dumps(tables, sort_keys=True).encode()).hexdigest()


with ThreadPoolExecutor(4) as pool:
    tables = list(pool.map(build, range(8)))
if os.fork() == 0:
    tables[:4] = map(build, range(4))
    print(digest(tables), flush=True)
    os._exit(0)
assert os.wait()[1] == 0
print(digest(tables))
