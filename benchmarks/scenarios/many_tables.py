"""How `status`, an idle `run` and a batch grow with the number of tables. Each is live, and has a topic of its own."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml
from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

import lakefeed
from benchmarks import messages
from benchmarks.comparison import Comparison, Contender
from benchmarks.contenders import many, ours
from benchmarks.measure import measure
from benchmarks.stage import Stage, write_anew
from benchmarks.workload import Workload
from tests.servers.base import TIMEOUT

_EACH = Workload(200, 100, batch=100)  # Every table gets these two batches.


def tables(stage: Stage, scale: float) -> Iterator[Comparison]:
    few = max(1, round(100 * scale))
    seconds = max(5, round(60 * scale))  # the monitor's interval, by default a minute
    large, small = (_Tables(stage, count, seconds).contenders() for count in (10 * few, few))
    for work in large:
        yield Comparison(
            f"{work}, {10 * few:,} tables",
            {"lakefeed": large[work], f"{few:,} tables": small[work]},
            {f"{few:,} tables": 1 / 11},
            most_memory=1.5e9,
            judged_by="cpu" if "idle" in work else "wall",
        )


class _Tables:
    def __init__(self, stage: Stage, count: int, seconds: int) -> None:
        self._stage, self._count, self._seconds = stage, count, seconds
        self._topics = {f"t{number:04}": f"of{count}.shop.t{number:04}" for number in range(count)}

    def contenders(self) -> dict[str, Contender]:
        stage, count = self._stage, self._count
        ends, truth = stage.remembered(f"topics-{count}", _EACH, self._fill), stage.truth(_EACH, False)
        yesterday = datetime.now(UTC).date() - timedelta(1)

        def take_first_batch(folder: Path) -> None:
            with ours.ending_at(ends[:1]):
                lakefeed.open(self._config(folder)).ingest(drain=True)

        def leave_nothing_due(folder: Path) -> None:
            pipeline = lakefeed.open(self._config(folder))
            pipeline.ingest(drain=True)
            pipeline.merge(date=yesterday)
            pipeline.compact()

        behind = stage.kept(f"tables-{count}", take_first_batch)
        current = stage.kept(f"tables-{count}-{yesterday}", leave_nothing_due, behind)

        def copy(lake: Path) -> str:
            return self._config(stage.fresh("run", lake))

        return {
            "`status`": Contender(lambda: measure(many.status, copy(current)), [count, count * truth[0]]),
            "An idle round of `run`, by CPU time": Contender(
                lambda: measure(many.idle_round, copy(current), self._seconds), [count, 0]
            ),
            f"A batch of {_EACH.batch} changes to each": Contender(
                lambda: measure(many.batch, copy(behind)), [count, *truth, *truth]
            ),
        }

    def _config(self, folder: Path) -> str:
        for table in self._topics:
            write_anew(folder / f"{table}.sql", _EACH.ddl(table=table))
        config = {
            "lake": "lake",
            "kafka": {"bootstrap.servers": self._stage.kafka.address},
            "monitor": {"interval": f"{self._seconds}s"},
            "compact": {"interval": "2d"},  # so that none is due in a lake that is kept
            "defaults": {"live": True, "snapshot": "none", "assume_complete_after": "1s"},
            "tables": {table: {"topics": [topic], "ddl": f"{table}.sql"} for table, topic in self._topics.items()},
        }
        return write_anew(folder / "lakefeed.yaml", yaml.safe_dump(config))

    def _fill(self, workload: Workload) -> list[int]:
        """Returns the end offset of each topic's one partition after each batch."""
        kafka, admin = self._stage.kafka, self._stage.kafka.admin()
        for topic in admin.list_topics(timeout=TIMEOUT).topics.keys() & set(self._topics.values()):
            kafka.delete_topic(topic)  # from a run that was interrupted
        topics = [NewTopic(topic, 1, 1) for topic in self._topics.values()]
        for created in admin.create_topics(topics, request_timeout=TIMEOUT, operation_timeout=TIMEOUT).values():
            created.result()
        producer, ends = Producer({"bootstrap.servers": kafka.address, "enable.idempotence": True, "log_level": 3}), [0]
        for records in messages.batches(workload, "json"):
            for table, topic in self._topics.items():
                for _, key, value in records:
                    producer.produce(topic, value and value.replace(b'"orders"', f'"{table}"'.encode()), key, 0)
                if len(producer) > 50_000:
                    producer.flush()
            producer.flush()
            ends.append(ends[-1] + len(records))
        return ends[1:]
