"""Takes memory until it is refused, then lets go and carries on."""

import sys

BLOCK_BYTES = 200_000
GIVE_UP_BYTES = 1 << 30


def main() -> None:
    blocks: list[bytearray] = []
    try:
        while len(blocks) * BLOCK_BYTES < GIVE_UP_BYTES:
            blocks.append(bytearray(BLOCK_BYTES))
    except MemoryError:
        held_bytes = len(blocks) * BLOCK_BYTES
        blocks.clear()
    else:
        sys.exit("Took 1 GiB and was never refused: there is no budget.")

    print(f"MemoryError after {held_bytes / (1 << 20):.1f} MiB.")
    blocks.append(bytearray(held_bytes // 2))
    print("Freed it, took half of it back and carried on.")


if __name__ == "__main__":
    main()
