"""Parquet row groups of a steady size, whatever the width of the rows or the size of the batches."""

from collections.abc import Iterable, Iterator

import pyarrow as pa


def gathered(parts: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Joins small tables until they hold `size` bytes."""
    held: list[pa.Table] = []
    total = 0
    for part in parts:
        held.append(part)
        total += part.nbytes
        if total > size:
            yield pa.concat_tables(held)
            held, total = [], 0
    if held:
        yield pa.concat_tables(held)
