"""From a range whose checksums differ down to the keys that make them differ."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lakefeed.connectors import Key, KeyRange
from lakefeed.connectors.source import CHECKSUM_MODULUS
from lakefeed.connectors.sql_source import SqlSource
from lakefeed.model.types import Column
from lakefeed.rate_limit import RateLimiter

# How many of the lake's rows one checksum covers, at each step. An equal range costs some 30 bytes for 512 rows.
_PART_ROWS = (512, 64, 8)
_PARTS_IN_A_PART = 8


class ChunkPart(NamedTuple):
    """A range of the source's keys, and the numbers of the lake chunk's rows that belong in it."""

    span: KeyRange
    start: int
    stop: int


class LakeChunk:
    """Lake rows in the source's order: the texts of their key columns, then their digests."""

    def __init__(self, rows: pa.RecordBatch) -> None:
        self.rows = rows
        digests = rows.columns[-1].to_numpy().astype(np.uint64)
        self._running_sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(digests)])

    def key(self, row: int) -> Key:
        return tuple(column[row].as_py() for column in self.rows.columns[:-1])

    def checksum(self, part: ChunkPart) -> int:
        return (int(self._running_sums[part.stop]) - int(self._running_sums[part.start])) % CHECKSUM_MODULUS

    def split(self, part: ChunkPart, rows: int) -> list[ChunkPart]:
        starts = list(range(part.start, part.stop, rows)) or [part.start]
        edges = [part.span.after, *(self.key(start - 1) for start in starts[1:]), part.span.upto]
        return [
            ChunkPart(KeyRange(part.span.columns, edges[index], edges[index + 1]), start, min(start + rows, part.stop))
            for index, start in enumerate(starts)
        ]


def differing_parts(
    source: SqlSource, columns: Sequence[Column], chunk: LakeChunk, part: ChunkPart, limiter: RateLimiter, step: int = 0
) -> Iterator[ChunkPart]:
    """Cuts `part` smaller step by step, and yields the smallest parts whose checksums differ."""
    parts = chunk.split(part, _PART_ROWS[step])
    sums = source.checksums(part.span, [inner.span.upto or () for inner in parts[:-1]], columns)
    differing = [inner for inner, total in zip(parts, sums, strict=True) if total != chunk.checksum(inner)]
    if step and len(differing) == _PARTS_IN_A_PART:  # With so much wrong, listing the rows is the cheaper way.
        yield part
    elif step + 1 == len(_PART_ROWS):
        yield from differing
    else:
        for inner in differing:
            limiter.pay(inner.stop - inner.start)
            yield from differing_parts(source, columns, chunk, inner, limiter, step + 1)
