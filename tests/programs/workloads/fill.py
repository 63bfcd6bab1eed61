"""fill.py SIZE: three times, fills memory with objects of that size and prints their total."""

import sys

size_bytes = int(sys.argv[1])
for _ in range(3):
    objects = []
    try:
        while len(objects) * size_bytes < 1 << 30:
            objects.append(bytearray(size_bytes))
        sys.exit("never refused")
    except MemoryError:
        objects.pop()  # Counting them needs an integer object.
        count = len(objects) + 1
        objects.clear()
    print(count * size_bytes)
