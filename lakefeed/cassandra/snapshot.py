"""Scans a Cassandra table into raw. A savepoint is a range of tokens, so a scan resumes with any number of readers."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

from msgspec import Struct

from lakefeed import clock
from lakefeed.cassandra.cql.types import CqlTable
from lakefeed.cassandra.events.images import Image
from lakefeed.cassandra.source.cluster import CassandraCluster
from lakefeed.cassandra.source.reader import CassandraReader
from lakefeed.cassandra.source.tokens import TokenRange, in_parallel, remaining
from lakefeed.cassandra.table.definition import describe
from lakefeed.cassandra.table.load import FILE_BYTES, FILE_ROWS, ImageLoad, place_images
from lakefeed.config import Config, Table
from lakefeed.lake.loads import LoadPlace
from lakefeed.lake.raw import RawFile, RawTable
from lakefeed.lake.store import Store
from lakefeed.rate_limit import RateLimiter
from lakefeed.snapshot.shard_scan import ScanOptions

RANGES_PER_READER = 2


class Scanned(NamedTuple):
    rows: int
    resumed_rows: int  # those of them that an earlier run read


class _Begun(Struct):
    place: LoadPlace
    definition: CqlTable


class _Savepoint(Struct):
    tokens: TokenRange
    rows: int
    files: list[RawFile]


def scan_table(
    config: Config, table: Table, options: ScanOptions, progress: Callable[[int, int], None] = lambda *_: None
) -> Scanned:
    """`progress` gets the rows read, and the rows expected."""
    store, note = Store(config.lake), f"state/{table.name}/scans/tokens.json"
    raw = RawTable(store, table.name)
    with CassandraCluster(table.source[0], table.cassandra) as cluster:
        cluster.require_token_ring()
        definition = describe(table, store, cluster)
        begun = store.read_document(note, _Begun)
        if begun is None or options.restart or not _can_resume(begun, table, raw, definition):
            if begun:
                store.delete_folder(_folder(table, begun))
            begun = _Begun(place_images(raw, table, "scan"), definition)
        load = ImageLoad(config, table, raw, begun.place, definition)
        store.write_document(note, begun)
        entries = [entry for entry in store.list(f"{load.folder}/done") if entry.path.endswith(".json")]
        done = [point for entry in entries if (point := store.read_document(entry.path, _Savepoint))]
        rows = resumed_rows = sum(point.rows for point in done)
        share = sum(point.tokens.share for point in done)

        reader = CassandraReader(cluster, definition, RateLimiter(options.rate))
        ranges = remaining((point.tokens for point in done), RANGES_PER_READER * options.connections)

        def read(tokens: TokenRange) -> Iterator[_Savepoint | None]:
            return _read_range(reader, load, tokens, min(options.chunk_rows, FILE_ROWS))

        with closing(in_parallel(read, ranges, options.connections, cluster.session.stop)) as points:
            for point in filter(None, points):
                store.write_document(f"{load.folder}/done/{point.tokens.after}.json", point)
                done.append(point)
                rows, share = rows + point.rows, share + point.tokens.share
                progress(rows, int(rows / share))
    load.commit([file for point in done for file in point.files])
    store.delete([note])
    return Scanned(rows, resumed_rows)


def _folder(table: Table, begun: _Begun) -> str:
    return f"state/{table.name}/loads/{begun.place.id}"


def _can_resume(begun: _Begun, table: Table, raw: RawTable, definition: CqlTable) -> bool:
    """The changes since the scan began must all be in raw still."""
    return (
        begun.definition == definition
        and begun.place.generation in ("", raw.state.generation)
        and clock.now_ms() - begun.place.taken_ms < clock.millis(table.retain)
        and raw.store.read(f"{_folder(table, begun)}/place.json") is not None
    )


def _read_range(
    reader: CassandraReader, load: ImageLoad, tokens: TokenRange, file_rows: int
) -> Iterator[_Savepoint | None]:
    """Yields after every page, so that it can be stopped."""
    after, files = tokens.after, list[RawFile]()
    images: list[Image] = []
    size = rows = 0
    token, in_partition = after, 0  # the partition that is being read, and its rows so far
    for page in reader.scan(tokens):
        for own, image in page:
            if own != token:
                if rows + in_partition >= file_rows or files:
                    yield _Savepoint(TokenRange(after, token), rows + in_partition, files + load.write_images(images))
                    after, files, images, size, rows, in_partition = token, [], [], 0, 0, 0
                token, rows, in_partition = own, rows + in_partition, 0
            images.append(image)
            in_partition += 1
            size += image.size
            if len(images) > file_rows or size > FILE_BYTES:  # a savepoint must wait for the partition's end
                files, images, size = files + load.write_images(images), [], 0
        yield None
    yield _Savepoint(TokenRange(after, tokens.upto), rows + in_partition, files + load.write_images(images))
