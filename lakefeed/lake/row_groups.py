"""Parquet files and row groups of a steady size, whatever the width of the rows or the size of the batches."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import pyarrow as pa

T = TypeVar("T")


def group_by_size(
    items: Iterable[T], size_of: Callable[[T], int], size: int, most_items: int | None = None
) -> Iterator[list[T]]:
    """Groups rows, or batches of them. A group ends once it has reached `size`, or has `most_items`."""
    group: list[T] = []
    total = 0
    for item in items:
        group.append(item)
        total += size_of(item)
        if total >= size or len(group) == most_items:
            yield group
            group, total = [], 0
    if group:
        yield group


def join_small_tables(parts: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Joins tables until they hold `size` bytes."""
    return map(pa.concat_tables, group_by_size(parts, lambda part: part.nbytes, size))
