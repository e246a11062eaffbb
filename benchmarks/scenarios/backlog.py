"""A backlog in Kafka: to a typed table, and to raw alone."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.comparison import WITH_START_UP, Comparison, Contender
from benchmarks.contenders import limits, ours, paimon
from benchmarks.measure import Measurement, measure
from benchmarks.stage import Stage, Topic
from benchmarks.workload import Workload


def backlog(stage: Stage, scale: float) -> Iterator[Comparison]:
    workload = _workload(scale)
    comparison = _beside_paimon(stage, workload)
    comparison.contenders["live table"] = _typing(stage, workload, "json", live=True)
    yield comparison


def long_backlog(stage: Stage, scale: float) -> Iterator[Comparison]:
    yield _beside_paimon(stage, _workload(10 * scale))


def formats(stage: Stage, scale: float) -> Iterator[Comparison]:
    # From PostgreSQL, an insert of a key that is there means a DEFERRABLE key, which then has two rows.
    workload = replace(_workload(scale), inserts="new")
    others = {"with schemas": "schemas", "as Avro": "avro", "from PostgreSQL": "postgres"}
    contenders = {name: _typing(stage, workload, form) for name, form in ({"lakefeed": "json"} | others).items()}
    title = f"{workload.events:,} events to a typed table, by format"
    yield Comparison(title, contenders, events=workload.events, limits=dict.fromkeys(others, 1.3))


def drain(stage: Stage, scale: float) -> Iterator[Comparison]:
    workload = _workload(scale)
    plain = _drain(stage, "JSON", workload)
    plain.contenders["before the fold"] = _draining(stage, workload, "json", fold=False)
    plain.contenders["with statements"] = _draining(stage, workload, "statements")
    plain.contenders["lakefeed, a tenth"] = _draining(stage, _workload(scale / 10), "json")
    yield replace(plain, targets={"lakefeed, a tenth": 1 / 11}, limits={"with statements": 1.2}, most_memory=700e6)
    yield _drain(stage, "JSON, recent keys", replace(workload, events=workload.keys, spread="skewed"))
    yield _drain(stage, "JSON, 100 columns", replace(_workload(scale / 10), width=100))


def _workload(scale: float) -> Workload:
    return Workload(round(3e6 * scale), round(1e6 * scale))


def _beside_paimon(stage: Stage, workload: Workload) -> Comparison:
    topic = stage.topic(workload, "json")

    def run_paimon() -> Measurement:
        folder = stage.fresh("run")
        return measure(paimon.backlog, paimon.java(folder), str(folder), stage.kafka.address, topic.name)

    contenders = {
        "lakefeed": _typing(stage, workload, "json"),
        "Paimon": Contender(run_paimon, stage.truth(workload, False), also_with_start_up=True),
        "bare loop": _looping(stage, topic),
    }
    targets = {"Paimon": 1.5, "Paimon" + WITH_START_UP: 2}
    title = f"{workload.events:,} events to a typed table"
    return Comparison(title, contenders, targets, workload.events, ("Paimon", 1 / 2))


def _typing(stage: Stage, workload: Workload, form: str, live: bool = False) -> Contender:
    """lakefeed's imports count."""

    def run() -> Measurement:
        config = stage.config(stage.fresh("run"), stage.topic(workload, form), snapshot="none", live=live)
        return measure(ours.drain_to_live if live else ours.drain_and_merge, config).from_launch()

    return Contender(run, stage.truth(workload, False))


def _drain(stage: Stage, title: str, workload: Workload) -> Comparison:
    topic = stage.topic(workload, "json")
    contenders = {"lakefeed": _draining(stage, workload, "json"), "bare loop": _looping(stage, topic)}
    return Comparison(f"Drain {workload.events:,} events: {title}", contenders, events=workload.events)


def _draining(stage: Stage, workload: Workload, form: str, fold: bool = True) -> Contender:
    return Contender(
        lambda: measure(ours.drain, stage.config(stage.fresh("run"), stage.topic(workload, form)), fold),
        stage.truth(workload, False),
    )


def _looping(stage: Stage, topic: Topic) -> Contender:
    """In small calls, which is faster than in large ones."""
    ends = topic.ends[-1]
    return Contender(lambda: measure(limits.bare_loop, stage.kafka.address, topic.name, ends, 2048), [sum(ends)])
