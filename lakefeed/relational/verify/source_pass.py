"""The queries that a comparison sends to the source, each over one chunk and within the limit on rows.

A pass over the whole shard lists the keys that may differ: the source's with their digests, the lake's with null.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import duckdb
import pyarrow as pa

from lakefeed.connectors import Key, KeyRange, Source
from lakefeed.connectors.plain import typed_batch
from lakefeed.connectors.sql_source import as_sql
from lakefeed.rate_limit import RateLimiter
from lakefeed.relational.verify.collation import sort_value
from lakefeed.relational.verify.narrowing import ChunkPart, LakeChunk, differing_parts
from lakefeed.relational.verify.pairing import ColumnPairing
from lakefeed.retry import retried
from lakefeed.table.access.comparison import VerifyContext

_LEAST_ROWS_PAID = 100  # for any query
_CHUNK_BYTES = 64 << 20


def rows_in_a_chunk(source: Source, context: VerifyContext, lake_rows: int = 0) -> int:
    expected_rows, expected_bytes = source.size()
    rows_that_fit = max(1, _CHUNK_BYTES * max(expected_rows, lake_rows, 1000) // (expected_bytes + 1))
    return context.limiter.chunk_rows(min(context.options.chunk_rows, rows_that_fit))


class ChunkEnd(NamedTuple):
    """Every key up to `upto` that may differ has been listed. None is the end of the table."""

    rows: int  # in the chunk
    upto: Key | None


class SourcePass:
    def __init__(
        self,
        db: duckdb.DuckDBPyConnection,
        pairing: ColumnPairing,
        source: Source,
        limiter: RateLimiter,
        chunk_rows: int,
    ) -> None:
        self.source, self.chunk_rows = source, chunk_rows
        self.rows_read = 0  # whole rows that have left the source
        self._db, self._pairing, self._limiter = db, pairing, limiter

    def by_checksums(self, lake: str, after: Key | None) -> Generator[pa.RecordBatch | ChunkEnd, None, None]:
        """Lists the keys in the ranges whose checksums differ. `lake` names a table of the lake's keys and digests.

        Chunks end at the lake's keys. The first and the last are open-ended, so together they cover the source.
        """
        key_width = len(self._pairing.key)
        with closing(self._db.cursor()) as cursor:
            for rows in self._in_source_order(cursor, lake, after):
                chunk = LakeChunk(rows.select(range(key_width + 1)))
                upto = chunk.key(len(rows) - 1) if len(rows) else None
                whole = ChunkPart(KeyRange(self._pairing.index, after, upto), 0, len(rows))
                keys = rows.select(range(key_width + 1, rows.num_columns))
                for part in retried(partial(self._differing_parts, chunk, whole)):
                    yield from self._list_part(part, keys)
                yield ChunkEnd(len(rows), upto)
                after = upto

    def by_reading(self, after: Key | None) -> Generator[pa.RecordBatch | ChunkEnd, None, None]:
        """Lists every key of the source, with a digest that is computed here."""
        for span in self.spans(KeyRange(self._pairing.index, after)):
            for rows in self.read(span):
                query = f"SELECT {self._pairing.key_names}, _digest FROM ({self._pairing.source_rows(rows)})"
                yield from self._db.sql(query).to_arrow_table().to_batches()
            yield ChunkEnd(self.chunk_rows if span.upto else 0, span.upto)

    def spans(self, whole: KeyRange) -> Iterator[KeyRange]:
        """Cuts a range into chunks by the source's own keys."""
        after = whole.after
        while upto := retried(
            partial(self.source.boundary, KeyRange(whole.columns, after, whole.upto), self.chunk_rows)
        ):
            yield KeyRange(whole.columns, after, upto)
            after = upto
        yield KeyRange(whole.columns, after, whole.upto)

    def read(self, span: KeyRange, as_snapshot: bool = True) -> Iterator[pa.RecordBatch]:
        for rows in self.source.read(span, as_snapshot=as_snapshot):
            self._limiter.pay(len(rows))
            self.rows_read += len(rows)
            yield rows

    def read_matching(self, span: KeyRange, condition: str) -> list[pa.RecordBatch]:
        """`condition` is in the source's own SQL. The whole chunk is paid for, since the source may go through it."""
        found = retried(lambda: list(as_sql(self.source).read(span, condition, self._pairing.digested)))
        self._limiter.pay(self.chunk_rows if span.upto else _LEAST_ROWS_PAID)
        self.rows_read += sum(map(len, found))
        return found

    def look_up(self, keys: list[Key]) -> list[pa.RecordBatch]:
        names = [pair.source.name for pair in self._pairing.key]

        def read() -> list[pa.RecordBatch]:
            self._limiter.pay(len(keys))
            if digested := self._pairing.digested:
                return list(as_sql(self.source).look_up(names, keys, digested))
            return list(self.source.look_up(names, keys))

        found = retried(read)
        self.rows_read += sum(map(len, found))
        return found

    def any_row_meets(self, condition: str) -> bool:
        """`condition` is in the source's own SQL."""
        for span in self.spans(KeyRange(self._pairing.index)):
            if retried(partial(as_sql(self.source).holds_any, span, condition)):
                return True
            self._limiter.pay(self.chunk_rows if span.upto else _LEAST_ROWS_PAID)
        return False

    def _differing_parts(self, chunk: LakeChunk, whole: ChunkPart) -> list[ChunkPart]:
        self._limiter.pay(max(whole.stop, _LEAST_ROWS_PAID))
        if self.source.holds_more(whole.span, 2 * self.chunk_rows):  # too many for one query, and sure to differ
            return [whole]
        return list(differing_parts(as_sql(self.source), self._pairing.digested, chunk, whole, self._limiter))

    def _list_part(self, part: ChunkPart, keys: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """The lake's keys in a part of a chunk, then the source's. `keys` are the lake's in the whole chunk."""
        lake_keys = keys.slice(part.start, part.stop - part.start)
        yield lake_keys.append_column("_digest", pa.nulls(len(lake_keys), pa.int64()))
        # Where the whole chunk differs, the source may have any number of rows in it.
        spans = self.spans(part.span) if len(lake_keys) == len(keys) else [part.span]
        for span in spans:
            listed = retried(partial(self._digests, span))
            self._limiter.pay(sum(map(len, listed)))
            yield from listed

    def _digests(self, span: KeyRange) -> list[pa.RecordBatch]:
        return list(as_sql(self.source).digests(span, self._pairing.digested))

    def _in_source_order(
        self, cursor: duckdb.DuckDBPyConnection, lake: str, after: Key | None
    ) -> Iterator[pa.RecordBatch]:
        """Chunks of the lake's rows, as the texts of the key's columns, the digest, and the key's columns.

        The last chunk is empty. It stands for the source's rows above the lake's greatest key.
        """
        pairing = self._pairing
        order = ", ".join(
            f"{sort_value(cursor, self.source, pair.source, lake, f'_k{at}')}, _k{at}"
            for at, pair in enumerate(pairing.key)
        )
        where = ""
        if after:
            resume_key = typed_batch(
                [pair.lake for pair in pairing.key], [pa.array([text], pa.string()) for text in after]
            )
            cursor.register("resume_key", pa.table(resume_key).rename_columns(pairing.key_names.split(", ")))
            where = f"WHERE row({order}) > (SELECT row({order}) FROM resume_key)"
        query = f"SELECT {pairing.key_texts(lake)}, _digest, {pairing.key_names} FROM {lake} {where} ORDER BY {order}"
        reader = cursor.sql(query).to_arrow_reader(self.chunk_rows)
        yield from filter(len, reader)
        yield pa.RecordBatch.from_pylist([], reader.schema)
