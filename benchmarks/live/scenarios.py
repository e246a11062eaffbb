"""The comparisons. In each, the contenders take turns, and every result must equal the generator's truth."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import boto3

import lakefeed
from benchmarks.comparison import Comparison, Contender
from benchmarks.contenders import live
from benchmarks.contenders.ours import BATCHES_AN_HOUR
from benchmarks.live import truth
from benchmarks.live.lakes import EARLIER_HOURS, Lakes
from benchmarks.measure import measure
from benchmarks.s3 import BUCKET, counted_bucket
from benchmarks.workload import BATCH, EVERY_VALUE, Workload
from lakefeed.lake import paths
from lakefeed.lake.live import LiveTable
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.store import Store

_LONGER = 30
_HISTORY_CHANGES = 1000
_MOST_WRITTEN = 0.05  # of the table's bytes


class Sizes(NamedTuple):
    rows: int
    changes: int
    day_batch: int
    by_the_hour: bool  # see `Lakes.day`

    @classmethod
    def scaled(cls, scale: float, day_batch: int, by_the_hour: bool) -> "Sizes":
        rows, changes, day_batch = (max(1, round(size * scale)) for size in (10_000_000, BATCH, day_batch))
        return cls(rows, changes, day_batch, by_the_hour)


def _taking(lakes: Lakes, workload: Workload, take: Callable[..., list[int]], checked: str = "true") -> Contender:
    """`take` takes the workload's events from raw."""
    ingested = lakes.ingested(workload)
    return Contender(
        lambda: measure(take, lakes.copy(ingested, workload, live=take is live.update), checked),
        lakes.remembered("rows-and-feed", workload, partial(truth.rows_and_feed, checked=checked)),
    )


def uniform(lakes: Lakes, sizes: Sizes, uuid_keys: bool = False) -> Iterator[Comparison]:
    workload = Workload(sizes.changes, sizes.rows, inserts="new", uuid_keys=uuid_keys)
    contenders = {"lakefeed": _taking(lakes, workload, live.update), "merge": _taking(lakes, workload, live.merge)}
    title = f"{sizes.changes:,} uniform changes to {sizes.rows:,} live rows{', UUID keys' if uuid_keys else ''}"
    yield Comparison(title, contenders, {"merge": 3 if uuid_keys else 4}, workload.events)


def uuid(lakes: Lakes, sizes: Sizes) -> Iterator[Comparison]:
    return uniform(lakes, sizes, uuid_keys=True)


def newest(lakes: Lakes, sizes: Sizes) -> Iterator[Comparison]:
    """In both tables, the changes go to equally many keys."""
    small = Workload(sizes.changes, sizes.rows, "newest", inserts="new")
    large = replace(small, keys=10 * small.keys, one_in=10 * small.one_in)
    contenders = {
        name: _taking(lakes, workload, live.update, f"id > {workload.keys - sizes.rows // 10}")
        for name, workload in (("lakefeed", large), (f"on {small.keys:,} rows", small))
    }
    title = f"{sizes.changes:,} changes to the newest keys of {large.keys:,} live rows"
    yield Comparison(title, contenders, {f"on {small.keys:,} rows": 1 / 1.2}, sizes.changes)


def scan(lakes: Lakes, sizes: Sizes) -> Iterator[Comparison]:
    """The last hour's batches are large, so that the day ends with more marks than a compaction would leave."""
    last_hour = BATCHES_AN_HOUR * sizes.changes
    workload = Workload(EARLIER_HOURS * BATCHES_AN_HOUR * sizes.day_batch + last_hour, sizes.rows, inserts="new")
    day, rows = lakes.day(workload, last_hour, sizes.by_the_hour), lakes.remembered("rows", workload, truth.rows)

    def by_polars(folder: Path, is_live: bool) -> Contender:
        table = folder / "lake" / (paths.live if is_live else paths.merged)("orders")
        return Contender(lambda: measure(live.scan_by_polars, str(table)), rows)

    def by_duckdb(folder: Path, is_live: bool) -> Contender:
        config, table = str(folder / "lakefeed.yaml"), "orders" if is_live else "merged.orders"
        return Contender(lambda: measure(live.scan_by_duckdb, config, table), rows)

    for reader, scanning in (("Polars", by_polars), ("DuckDB", by_duckdb)):
        for moment, folder in (("before", day.before_compaction), ("after", day.after_compaction)):
            contenders = {"lakefeed": scanning(folder, True), "merged table": scanning(day.merged, False)}
            day_taken = f"a day taken by the {'hour' if sizes.by_the_hour else 'batch'}"
            title = f"Scan by {reader} after {day_taken}, {moment} compaction ({_condition(folder)})"
            yield Comparison(title, contenders, {"merged table": 1 / 1.5})


def _condition(folder: Path) -> str:
    files = LiveTable(Store(str(folder / "lake")), "orders").files
    marked = sum(file.marked for file in files) / sum(file.tag.rows for file in files)
    return f"{len(files)} files, {marked:.0%} of their rows marked"


def history(lakes: Lakes, sizes: Sizes) -> Iterator[Comparison]:
    """Both histories are of the same keys. The short one has one version of each."""
    keys, changes = sizes.rows // _LONGER, _HISTORY_CHANGES

    def merging(earlier_changes: int) -> Contender:
        workload = Workload(earlier_changes + changes, keys, inserts="none")
        folder = lakes.history(workload, changes)
        return Contender(
            lambda: measure(live.merge_history, lakes.copy(folder, workload, mode="history")),
            lakes.remembered("versions", workload, truth.history),
        )

    contenders = {"lakefeed": merging((_LONGER - 1) * keys), f"a history of {keys:,}": merging(0)}
    title = f"Merge {changes:,} changes into a history of {_LONGER * keys:,}"
    yield Comparison(title, contenders, {f"a history of {keys:,}": 1 / 1.5})


def s3_merge(lakes: Lakes, sizes: Sizes) -> str:
    """Returns a sentence with the share of the table's bytes that the merge wrote or copied."""
    workload = Workload(sizes.changes, sizes.rows, "newest", inserts="new")
    lake = lakes.ingested(workload) / "lake"
    merged = MergedTable(Store(str(lake)), "orders")
    assert merged.state
    size = sum(file.size for file in merged.manifest(merged.state.current).files)
    with counted_bucket() as counts:
        client = boto3.client("s3")
        for file in lake.rglob("*"):
            if file.is_file() and not file.is_relative_to(lake / paths.live("orders")):
                client.put_object(Bucket=BUCKET, Key=f"lake/{file.relative_to(lake)}", Body=file.read_bytes())
        config = lakes.copy(lake.parent, workload, f"s3://{BUCKET}/lake")
        counts.clear()
        lakefeed.open(config).merge()
        written, copied = counts["bytes written"], counts["bytes copied"]
        found = live.one_row(config, f"SELECT {EVERY_VALUE} FROM merged.orders")
    if found != (expected := lakes.remembered("rows", workload, truth.rows)):
        raise SystemExit(f"The merge on S3 gave {found}, and the truth is {expected}.")
    share = (written + copied) / size
    return (
        f"On S3, a merge of {sizes.changes:,} changes to the newest 1% of {sizes.rows:,} rows wrote {written:,} bytes "
        f"and copied {copied:,}: {share:.1%} of the table's {size:,}. "
        f"Target under {_MOST_WRITTEN:.0%}: {'met' if share < _MOST_WRITTEN else 'missed'}."
    )


SCENARIOS: dict[str, Callable[[Lakes, Sizes], Iterator[Comparison]]] = {
    scenario.__name__: scenario for scenario in (uniform, uuid, newest, scan, history)
}
