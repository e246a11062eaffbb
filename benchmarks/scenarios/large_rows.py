"""Whether large rows are merged, published live and queried within `merge.memory`."""

from collections.abc import Iterator
from functools import partial

from benchmarks.comparison import Comparison, Contender
from benchmarks.contenders import ours
from benchmarks.measure import measure
from benchmarks.stage import Stage
from benchmarks.workload import EVERY_VALUE, Workload
from lakefeed.config.model import MergeSettings

_CASES = [
    (3000, 50_000, 512 << 20),
    (2500, 1_000_000, MergeSettings().memory),
    (80, 30_000_000, MergeSettings().memory),
]


def large_rows(stage: Stage, scale: float) -> Iterator[Comparison]:
    for rows, size, memory in _CASES:
        workload = Workload(max(2, round(rows * scale)), 10**9, batch=max(1, 50_000_000 // size), padding=size)
        yield from _within(stage, workload, memory)


def _within(stage: Stage, workload: Workload, memory: int) -> Iterator[Comparison]:
    topic = stage.topic(workload, "json")
    configure = partial(stage.config, topic=topic, merge={"memory": f"{memory >> 20}MiB"}, snapshot="none")
    lake = stage.kept(f"drained-{workload.name}", lambda folder: stage.run(configure(folder), "ingest", "--drain"))

    def copy(live: bool = False) -> str:
        return configure(stage.fresh("run", lake), live=live)

    for work, run in {
        "Merge": lambda: measure(ours.merge, copy()),
        "Publish live": lambda: measure(ours.drain_to_live, copy(live=True)),
        "Query": lambda: measure(ours.query, copy(), f"SELECT {EVERY_VALUE} FROM orders"),
    }.items():
        title = f"{work} {workload.events:,} rows of {workload.padding // 1000:,} kB"
        yield Comparison(title, {"lakefeed": Contender(run, stage.truth(workload, False))}, most_memory=memory)
