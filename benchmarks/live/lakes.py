"""The lakes that the comparisons start from. Each is built once, and a run takes a copy. None of this is timed."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import duckdb
import pyarrow as pa

import lakefeed
from benchmarks.contenders.live import bring_up_to_date
from benchmarks.contenders.ours import BATCHES_AN_HOUR
from benchmarks.live.growing import grow
from benchmarks.messages import PARTITIONS, envelopes
from benchmarks.stage import Stage, Topic
from benchmarks.workload import BATCH, START_MS, TAKEN_AT, Workload
from lakefeed.config import load_config
from lakefeed.ingest.writing.batch import Batch, new_decoder
from lakefeed.ingest.writing.writer import BatchWriter
from lakefeed.kafka.records import KafkaRecords
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store
from lakefeed.table.duckdb_session import open_duckdb

EARLIER_HOURS = 23  # of a day, before its last
TOPIC = "prod.shop.orders"


class Day(NamedTuple):
    before_compaction: Path  # of the last hour
    after_compaction: Path
    merged: Path  # a lake of its own, so that no query of the live table can be answered from the merged one


class Lakes:
    """A lake is given as a folder that has it and its lakefeed.yaml."""

    def __init__(self, folder: Path, broker_address: str | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._stage = Stage(folder, broker_address=broker_address)
        self.remembered = self._stage.remembered

    def copy(self, folder: Path, workload: Workload, lake: str = "lake", **settings: object) -> str:
        """Returns the path of the config of a copy, which lasts until the next one is made."""
        return self._configure(self._stage.fresh("run", folder), workload, lake, **settings)

    def loaded(self, workload: Workload) -> Path:
        """The rows from before the first event, merged and live."""
        rows = Workload(0, workload.keys, uuid_keys=workload.uuid_keys)

        def build(config: str) -> None:
            _export(config, replace(rows, keys=1))
            bring_up_to_date(load_config(Path(config)))
            grow(load_config(Path(config)), rows)

        return self._built("loaded", rows, None, build, live=True)

    def ingested(self, workload: Workload) -> Path:
        """With the events in raw, and nowhere else yet."""
        return self._built("ingested", workload, self.loaded(workload), lambda config: _ingest(config, workload, 0))

    def day(self, workload: Workload, last_hour: int, by_the_hour: bool) -> Day:
        """After a day of batches, each taken into the live table, with a compaction every hour.

        `last_hour` is how many of the events come in that. `by_the_hour` is quicker: it takes each earlier hour's
        batches as one.
        """
        earlier = workload.events - last_hour
        hours = [_split(*hour, 1 if by_the_hour else BATCHES_AN_HOUR) for hour in _split(0, earlier, EARLIER_HOURS)]
        hours.append(_split(earlier, workload.events, BATCHES_AN_HOUR))

        def build(config: str) -> None:
            for hour in hours:
                _compact(config)
                for start, end in hour:
                    _ingest(config, replace(workload, events=end), start)
                    bring_up_to_date(load_config(Path(config)))

        name = f"{'hours' if by_the_hour else 'day'}-{last_hour}"
        before = self._built(name, workload, self.loaded(workload), build, live=True)
        after = self._built(f"{name}-compacted", workload, before, _compact, live=True)
        return Day(before, after, self._built(f"{name}-merged", workload, after, _merge))

    def history(self, workload: Workload, unmerged: int) -> Path:
        """In `mode: history`, with all but the last `unmerged` events merged."""
        earlier = replace(workload, events=workload.events - unmerged)

        def build(config: str) -> None:
            _export(config, workload)
            _ingest(config, earlier, 0)
            _merge(config)
            _compact(config)
            _ingest(config, workload, earlier.events)

        return self._built("history", workload, None, build, mode="history")

    def with_live_and_history(self, workload: Workload) -> Path:
        """After an export and then the events, each merged and live. Nothing is compacted, so replaced files remain."""

        def build(config: str) -> None:
            _export(config, workload)
            bring_up_to_date(load_config(Path(config)))
            _ingest(config, workload, 0)
            bring_up_to_date(load_config(Path(config)))
            _merge(config)

        return self._built("live-history", workload, None, build, mode="history", live=True)

    def _built(
        self, name: str, workload: Workload, copy_of: Path | None, build: Callable[[str], object], **settings: object
    ) -> Path:
        return self._stage.kept(
            f"{name}-{workload.name}",
            lambda folder: build(self._configure(folder, workload, "lake", **settings)),
            copy_of,
        )

    def _configure(self, folder: Path, workload: Workload, lake: str, **settings: object) -> str:
        return self._stage.config(folder, Topic(TOPIC, [], workload, "json"), lake, **settings)


def _split(start: int, end: int, parts: int) -> list[tuple[int, int]]:
    return list(pairwise(start + (end - start) * part // parts for part in range(parts + 1)))


def _export(config: str, workload: Workload) -> None:
    """Loads and merges the rows from before the first event."""
    pipeline, export = lakefeed.open(config), Path(config).with_name("export.parquet")
    with duckdb.connect() as connection:
        connection.sql(workload.typed(workload.loaded())).write_parquet(str(export))
    pipeline.snapshot("orders", from_=export, taken_at=TAKEN_AT)
    pipeline.merge()
    export.unlink()


def _merge(config: str) -> None:
    lakefeed.open(config).merge()


def _compact(config: str) -> None:
    lakefeed.open(config).compact()


def _ingest(path: str, workload: Workload, first: int) -> None:
    """Takes the events from `first` on through ingest's decoder and writer, without a broker and without tombstones."""
    config = load_config(Path(path))
    table, store = config.table("orders"), Store(config.lake)
    raw = RawTable(store, table.name)
    with open_duckdb(config, store) as connection:
        decoder = new_decoder(config, table, raw, _no_registry)
        writer = BatchWriter(config, table, raw, connection)
        for start in range(first, workload.events, BATCH):
            batch = Batch(decoder, raw.state)
            batch.add(connection, _records(connection, workload, start, min(start + BATCH, workload.events)), set())
            files, dead_letters = writer.commit(batch, lambda _: None, lambda _: None)
            assert not dead_letters, dead_letters[0]
            writer.fold_if_cheap({file.day for file in files})


def _records(connection: duckdb.DuckDBPyConnection, workload: Workload, start: int, end: int) -> KafkaRecords:
    """An event's number is its offset."""
    records: pa.Table = connection.sql(f"""
        SELECT encode(to_json(key)) AS key, encode(to_json(value)) AS value, id % {PARTITIONS} AS partition,
            i AS "offset", {START_MS} AS time
        FROM ({envelopes(workload, start, end, "json")})
    """).to_arrow_table()
    return KafkaRecords(TOPIC, records.sort_by("offset").combine_chunks(), [None] * len(records))


def _no_registry(schema_id: int) -> str:
    raise AssertionError("The events are JSON.")
