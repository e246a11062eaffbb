"""Batches of changes into a large table."""

import shutil
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import duckdb

from benchmarks import feed
from benchmarks.comparison import Comparison, Contender
from benchmarks.contenders import delta_rs, ours, paimon, spark
from benchmarks.contenders.live_batches import take_batches
from benchmarks.live.lakes import Lakes
from benchmarks.measure import Measurement, measure
from benchmarks.messages import PARTITIONS
from benchmarks.stage import Stage
from benchmarks.workload import BATCH, VERSIONS, Workload


def live_batches(stage: Stage, scale: float, uuid_keys: bool = False) -> Iterator[Comparison]:
    """One more batch comes first, as a warm-up."""
    size, keys = round(BATCH * scale), round(1e7 * scale)
    workload = Workload(21 * size, keys, inserts="new", uuid_keys=uuid_keys, batch=size)
    topic, rows = stage.topic(workload, "json"), stage.truth(workload, True)
    net = rows + stage.remembered("net-changes", workload, feed.net_changes)
    as_sent = rows + stage.remembered("images-as-sent", workload, feed.images_as_sent)
    loaded = Lakes(stage.folder).loaded(workload)

    def run_lakefeed() -> Measurement:
        return measure(take_batches, stage.config(stage.fresh("run", loaded), topic, live=True), topic.ends)

    def run_paimon(producer: str) -> Measurement:
        table = stage.kept(
            f"paimon-{keys}-{uuid_keys}", lambda folder: paimon.load(folder, stage.history(keys, uuid_keys), uuid_keys)
        )
        folder = stage.fresh("run")
        shutil.copytree(table, folder, dirs_exist_ok=True)  # not links, since Paimon changes its hint files in place
        where = (str(folder), stage.kafka.address, topic.name)
        return measure(paimon.batches, paimon.java(folder), *where, producer, topic.ends)

    contenders = {
        "lakefeed": Contender(run_lakefeed, net),
        "Paimon, lookup": Contender(partial(run_paimon, "lookup"), net),
        "Paimon, input": Contender(partial(run_paimon, "input"), as_sent),
    }
    title = f"20 batches of {size:,} into {keys:,} {'UUID' if uuid_keys else 'integer'} keys, typed and with a feed"
    yield Comparison(title, contenders, {"Paimon, lookup": 2, "Paimon, input": 2}, 20 * size)


def uuid_batches(stage: Stage, scale: float) -> Iterator[Comparison]:
    return live_batches(stage, scale, uuid_keys=True)


def batches(stage: Stage, scale: float) -> Iterator[Comparison]:
    workload = Workload(max(2, round(20 * scale)) * BATCH, int(1e7 * scale))
    topic, truth = stage.topic(workload, "json"), stage.truth(workload, True)
    versions = stage.remembered("versions-loaded", workload, _versions)
    totals = [0, *map(sum, topic.ends)]
    sizes = [end - start for start, end in pairwise(totals)]
    where = (stage.kafka.address, topic.name)

    def lakefeed() -> Measurement:
        config = stage.config(stage.fresh("run", stage.loaded_lake(workload.keys)), topic)
        return measure(ours.batches, config, topic.ends)

    def held() -> str:
        return str(stage.fresh("run", stage.delta_table(workload.keys)))

    contenders = {
        "lakefeed": Contender(lakefeed, truth),
        "Spark": Contender(lambda: measure(spark.batches, held(), *where, max(sizes) + PARTITIONS), versions),
        "delta-rs": Contender(lambda: measure(delta_rs.batches, held(), *where, sizes, PARTITIONS), versions),
    }
    title = f"{len(sizes)} batches of {BATCH:,} into {workload.keys:,} keys"
    yield Comparison(title, contenders, {"Spark": 5}, workload.events, ("Spark", 1 / 4))


def day(stage: Stage, scale: float) -> Iterator[Comparison]:
    workload = Workload(max(2, round(288 * scale)) * BATCH, int(1e7 * scale))
    topic, truth = stage.topic(workload, "json"), stage.truth(workload, True)

    def in_mode(mode: str) -> Contender:
        def run() -> Measurement:
            config = stage.config(stage.fresh("run", stage.loaded_lake(workload.keys)), topic, mode=mode)
            return measure(ours.batches, config, topic.ends)

        return Contender(run, truth)

    contenders = {"lakefeed": in_mode("upsert"), "mode: history": in_mode("history")}
    title = f"A day of {len(topic.ends)} batches, compacted hourly"
    yield Comparison(title, contenders, {"mode: history": 1 / 3}, workload.events)


def _versions(workload: Workload) -> list[int]:
    with duckdb.connect() as connection:
        return list(connection.sql(f"SELECT {VERSIONS} FROM ({workload.versions(loaded=True)})").fetchall()[0])
