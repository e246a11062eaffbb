"""One round of polling: reads every key with its write times, and then the whole rows in which those differ."""

from lakefeed.cassandra.access.differences import CellDifferences
from lakefeed.cassandra.access.load import ImageLoad, place_images, why_unusable
from lakefeed.cassandra.source.cluster import CassandraCluster
from lakefeed.cassandra.source.reader import CassandraReader
from lakefeed.cassandra.table.definition import describe
from lakefeed.cassandra.table.resolve import chunks
from lakefeed.config import Config, Table
from lakefeed.lake.raw import RawFile, RawTable
from lakefeed.rate_limit import RateLimiter
from lakefeed.table.access.base import PolledRows
from lakefeed.table.access.progress import OnProgress
from lakefeed.table.duckdb_session import open_duckdb


def load_changed_rows(config: Config, table: Table, raw: RawTable, progress: OnProgress) -> PolledRows:
    settings = table.cassandra.poll
    assert settings
    limiter = RateLimiter(settings.rate)
    with CassandraCluster(table.source[0], table.cassandra) as cluster, open_duckdb(config, raw.store) as db:
        definition = describe(table, raw.store, cluster)
        times_reader = CassandraReader(cluster, definition, limiter, polled=settings.columns or definition.by_name)
        differences = CellDifferences(raw.store, table, db, times_reader, compare_times=True)
        differences.read_source(lambda rows: progress(table.name, rows, 0))

        polled, rows_reader = PolledRows(rows=differences.source_rows), CassandraReader(cluster, definition, limiter)
        with ImageLoad(config, table, raw, place_images(raw, table, "repair"), definition) as load:
            files: list[RawFile] = []
            for suspects in chunks(differences.suspects()):
                images = list(rows_reader.look_up([suspect.key for suspect in suspects]))
                usable = [image for image in images if not why_unusable(image, definition)]
                polled.unusable += len(images) - len(usable)
                polled.deleted += sum(image.cells is None for image in usable)
                polled.changed += sum(image.cells is not None for image in usable)
                files += load.write_images(usable)
                progress(table.name, polled.rows, polled.rows)
            if files:
                load.commit(files, complete=False)
    return polled
