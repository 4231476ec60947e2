"""Group consecutive items by size."""

from collections.abc import Sequence


def pack_consecutive(sizes: Sequence[int], capacity: int) -> list[int]:
    """Return the bounds of consecutive groups that total at most `capacity`, or have one positive size."""
    bounds, total = [0], 0
    for index, size in enumerate(sizes):
        if total and size and total + size > capacity:
            bounds.append(index)
            total = 0
        total += size
    return [*bounds, len(sizes)]
