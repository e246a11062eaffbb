"""Merges and queries of what is ingested."""

from collections.abc import Iterator
from pathlib import Path

import duckdb

import lakefeed
from benchmarks import cells
from benchmarks.comparison import Comparison, Contender
from benchmarks.contenders import limits, ours, spark
from benchmarks.measure import measure
from benchmarks.stage import Stage
from benchmarks.workload import EVERY_VALUE, Workload
from lakefeed.config import load_config
from lakefeed.config.model import MergeSettings
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.raw import RawTable
from lakefeed.lake.store import Store


def _ingested(stage: Stage, workload: Workload) -> Path:
    def build(folder: Path) -> None:
        config = stage.config(folder, stage.topic(workload, "json"))
        stage.run(config, "ingest", "--drain")
        stage.run(config, "compact")

    return stage.kept(f"drained-{workload.name}", build, stage.loaded_lake(workload.keys))


def _config(stage: Stage, workload: Workload, ingested: Path) -> str:
    """Of a copy."""
    return stage.config(stage.fresh("run", ingested), stage.topic(workload, "json"))


def _merging(stage: Stage, workload: Workload, ingested: Path) -> Contender:
    return Contender(lambda: measure(ours.merge, _config(stage, workload, ingested)), stage.truth(workload, True))


def merge(stage: Stage, scale: float) -> Iterator[Comparison]:
    keys = int(1e7 * scale)
    uniform, newest = Workload(keys // 20, keys), Workload(keys // 100, keys, "newest")
    tenth, ingested = Workload(keys // 200, keys // 10), _ingested(stage, uniform)
    store = Store(load_config(ingested / "lakefeed.yaml").lake)
    merged = MergedTable(store, "orders")
    assert merged.state
    version = merged.state.current
    files = [store.url(path) for path in merged.paths_of(merged.manifest(version).files)]
    changes = [store.url(file.path) for file in RawTable(store, "orders").files() if not version.cursor.holds(file)]
    rewrite = Contender(
        lambda: measure(limits.rewrite, files, str(stage.fresh("run") / "copy.parquet")),
        stage.truth(Workload(0, keys), True),
    )
    contenders = {"lakefeed": _merging(stage, uniform, ingested), "plain rewrite": rewrite}
    contenders["Spark"] = Contender(
        lambda: measure(spark.night, str(stage.fresh("run")), stage.history(keys), changes), stage.truth(uniform, True)
    )
    contenders["lakefeed, a tenth"] = _merging(stage, tenth, _ingested(stage, tenth))
    targets = {"plain rewrite": 1 / 1.5, "Spark": 3, "lakefeed, a tenth": 1 / 11}
    yield Comparison(
        f"Merge 5% uniform changes into {keys:,} rows", contenders, targets, most_memory=MergeSettings().memory
    )

    contenders = {"lakefeed": _merging(stage, newest, _ingested(stage, newest)), "plain rewrite": rewrite}
    yield Comparison(f"Merge changes to the newest 1% of {keys:,} rows", contenders, {"plain rewrite": 4})

    with duckdb.connect() as connection:
        latest = f"SELECT id, revision FROM ({uniform.changes(uniform.events - 50, uniform.events)}) WHERE op <> 'd'"
        id, revision = connection.sql(f"{latest} ORDER BY i DESC").fetchall()[0]
    config, names = _config(stage, uniform, ingested), ", ".join(column.name for column in uniform.columns)
    one = f"SELECT id, revision, hex(hash({names})) FROM orders WHERE id = {id}"
    every = f"SELECT {EVERY_VALUE} FROM orders"
    contenders = {
        "lakefeed": Contender(lambda: measure(ours.query, config, one), [id, revision]),
        "full scan": Contender(lambda: measure(ours.query, config, every), stage.truth(uniform, True)),
    }
    yield Comparison(f"Live query for one key of {keys:,}", contenders, {"full scan": 10})


def wide(stage: Stage, scale: float) -> Iterator[Comparison]:
    changed_cells = round(2e7 * scale)
    contenders = {
        name: _second_merge(stage, changed_cells // width, "json", width)
        for name, width in (("lakefeed", 100), ("1,000 columns", 1000))
    }
    yield Comparison(f"Merge {changed_cells:,} cells in 100 columns", contenders, limits={"1,000 columns": 2})


def cassandra(stage: Stage, scale: float) -> Iterator[Comparison]:
    changes = round(5e5 * scale)
    contenders = {
        "lakefeed": _second_merge(stage, changes, "json"),
        "Cassandra's cells": _second_merge(stage, changes, "cassandra"),
    }
    yield Comparison(f"Merge {changes:,} changes", contenders, events=changes, limits={"Cassandra's cells": 3})


def _second_merge(stage: Stage, changes: int, form: str, width: int = 12) -> Contender:
    """Into a table that as many earlier changes made, over as many keys."""
    workload = Workload(2 * changes, changes, width=width, batch=max(1, changes // 10))
    topic = stage.topic(workload, form)

    def build(folder: Path) -> None:
        pipeline = lakefeed.open(stage.config(folder, topic, snapshot="none"))
        with ours.ending_at(topic.ends[len(topic.ends) // 2 - 1]):
            pipeline.ingest(drain=True)
        pipeline.merge()
        pipeline.ingest(drain=True)
        pipeline.compact()

    lake = stage.kept(f"half-merged-{form}-{workload.name}", build)
    names = ", ".join(column.name for column in workload.columns)
    return Contender(
        lambda: measure(ours.merge, stage.config(stage.fresh("run", lake), topic, snapshot="none"), names),
        stage.remembered("cells", workload, cells.truth) if form == "cassandra" else stage.truth(workload, False),
    )
