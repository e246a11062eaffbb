"""One pass over a shard, which lists the keys that may differ, each with the source's digest or null."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import duckdb
import pyarrow as pa

from lakefeed.connectors import Key, KeyRange, Source
from lakefeed.connectors.plain import typed_batch
from lakefeed.rate_limit import RateLimiter
from lakefeed.retry import retried
from lakefeed.verify.collation import sort_value
from lakefeed.verify.comparison import RowComparison
from lakefeed.verify.narrowing import ChunkPart, LakeChunk, differing_parts

_LOWEST_COST = 100  # rows that any query counts as


class Reached(NamedTuple):
    """The end of a chunk: all up to here is listed."""

    rows: int
    upto: Key | None


class Scan:
    def __init__(
        self, db: duckdb.DuckDBPyConnection, comparison: RowComparison, source: Source, throttle: RateLimiter, rows: int
    ) -> None:
        self._db, self._comparison, self._source, self._throttle, self.rows = db, comparison, source, throttle, rows

    def by_checksums(self, lake: str, after: Key | None) -> Generator[pa.RecordBatch | Reached, None, None]:
        """`lake` names a table of the lake's keys and digests.

        Chunks end at its keys, and the first and the last are open, so together they cover the source.
        """
        texts = len(self._comparison.key)
        with closing(self._db.cursor()) as cursor:
            for rows in self._in_source_order(cursor, lake, after):
                chunk = LakeChunk(rows.select(range(texts + 1)))
                upto = chunk.key(len(rows) - 1) if len(rows) else None
                whole = ChunkPart(KeyRange(self._comparison.seek, after, upto), 0, len(rows))
                keys = rows.select(range(texts + 1, rows.num_columns))
                for part in retried(partial(self._differing, chunk, whole)):
                    yield from self._list(part, keys)
                yield Reached(len(rows), upto)
                after = upto

    def by_reading(self, after: Key | None) -> Generator[pa.RecordBatch | Reached, None, None]:
        """Lists every row of the source."""
        for span in self.spans(KeyRange(self._comparison.seek, after)):
            for rows in self.read(span):
                query = f"SELECT {self._comparison.key_names}, _digest FROM ({self._comparison.source_rows(rows)})"
                yield from self._db.sql(query).to_arrow_table().to_batches()
            yield Reached(self.rows * bool(span.upto), span.upto)

    def spans(self, whole: KeyRange) -> Iterator[KeyRange]:
        """Cuts a range into chunks by the source's own keys."""
        after = whole.after
        while upto := retried(partial(self._source.boundary, KeyRange(whole.columns, after, whole.upto), self.rows)):
            yield KeyRange(whole.columns, after, upto)
            after = upto
        yield KeyRange(whole.columns, after, whole.upto)

    def read(self, span: KeyRange) -> Iterator[pa.RecordBatch]:
        for rows in self._source.read(span):
            self._throttle.pay(len(rows))
            yield rows

    def finds(self, condition: str) -> bool:
        """Whether a row of the source meets a condition in the source's SQL."""
        for span in self.spans(KeyRange(self._comparison.seek)):
            if retried(partial(self._source.holds_any, span, condition)):
                return True
            self._throttle.pay(self.rows if span.upto else _LOWEST_COST)
        return False

    def _differing(self, chunk: LakeChunk, whole: ChunkPart) -> list[ChunkPart]:
        self._throttle.pay(max(whole.stop, _LOWEST_COST))
        if self._source.holds_more(whole.span, 2 * self.rows):  # too many for one query, and sure to differ
            return [whole]
        return list(differing_parts(self._source, self._comparison.digested, chunk, whole, self._throttle))

    def _list(self, part: ChunkPart, keys: pa.RecordBatch) -> Iterator[pa.RecordBatch | Reached]:
        own = keys.slice(part.start, part.stop - part.start)
        yield own.append_column("_digest", pa.nulls(len(own), pa.int64()))
        for span in self.spans(part.span) if len(own) == len(keys) else [part.span]:
            listed = retried(partial(self._digests, span))
            self._throttle.pay(sum(map(len, listed)))
            yield from listed

    def _digests(self, span: KeyRange) -> list[pa.RecordBatch]:
        return list(self._source.digests(span, self._comparison.digested))

    def _in_source_order(
        self, cursor: duckdb.DuckDBPyConnection, lake: str, after: Key | None
    ) -> Iterator[pa.RecordBatch]:
        """The texts of the key, the digest, and the key. An empty batch stands for what lies past the last."""
        comparison = self._comparison
        order = ", ".join(
            f"{sort_value(cursor, self._source, pair.source, lake, f'_k{at}')}, _k{at}"
            for at, pair in enumerate(comparison.key)
        )
        rest = ""
        if after:
            mark = typed_batch(
                [pair.lake for pair in comparison.key], [pa.array([text], pa.string()) for text in after]
            )
            cursor.register("mark", pa.table(mark).rename_columns(comparison.key_names.split(", ")))
            rest = f"WHERE row({order}) > (SELECT row({order}) FROM mark)"
        query = (
            f"SELECT {comparison.key_texts(lake)}, _digest, {comparison.key_names} FROM {lake} {rest} ORDER BY {order}"
        )
        reader = cursor.sql(query).to_arrow_reader(self.rows)
        yield from filter(len, reader)
        yield pa.RecordBatch.from_pylist([], reader.schema)
