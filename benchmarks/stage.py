"""Sets the stage for the contenders: topics, lakes and tables. None of this is timed."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import duckdb
import yaml
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec
from deltalake import write_deltalake

from benchmarks import cells, messages
from benchmarks.workload import TAKEN_AT, Workload, with_hash
from tests.servers.base import TIMEOUT
from tests.servers.kafka import Kafka
from tests.support.registry import Registry

T = TypeVar("T")


class Topic(NamedTuple):
    name: str
    ends: list[list[int]]  # after each batch
    workload: Workload
    form: str


class Stage:
    """What it has made stays in `folder`, where a later stage finds it."""

    def __init__(self, folder: Path, kafka: Kafka | None = None, broker_address: str | None = None) -> None:
        """`broker_address` is for work that only asks a broker where its topics end."""
        self.folder, self._kafka, self._broker_address = folder, kafka, broker_address

    @property
    def kafka(self) -> Kafka:
        """It starts at its first use."""
        assert self._kafka, "This stage has no broker."
        if not self._kafka.running:
            self._kafka.start().wait(self._serves_every_partition, "open its topics")
        return self._kafka

    def _serves_every_partition(self) -> bool:
        """A broker with kept topics lists them before it serves them."""
        admin = self.kafka.admin()
        try:
            topics = admin.list_topics(timeout=TIMEOUT).topics
            ends = {TopicPartition(name, at): OffsetSpec.latest() for name in topics for at in topics[name].partitions}
            return not ends or all(end.result() for end in admin.list_offsets(ends, request_timeout=TIMEOUT).values())
        except KafkaException:
            return False

    def fresh(self, name: str, copy_of: Path | None = None) -> Path:
        """Files are never changed in place, so links make a copy."""
        folder = self.folder / name
        shutil.rmtree(folder, ignore_errors=True)
        if copy_of:
            shutil.copytree(copy_of, folder, copy_function=os.link)
        folder.mkdir(exist_ok=True)
        return folder

    def kept(self, name: str, build: Callable[[Path], object], copy_of: Path | None = None) -> Path:
        """A folder gets its name only when it is whole, so a run that is interrupted leaves none half built."""
        folder = self.folder / name
        if not folder.exists():
            began, unfinished = time.monotonic(), self.fresh(f"unfinished-{name}", copy_of)
            build(unfinished)
            unfinished.rename(folder)
            print(f"Built {name} in {time.monotonic() - began:.0f} s", file=sys.stderr)
        return folder

    def remembered(self, name: str, workload: Workload, compute: Callable[[Workload], list[T]]) -> list[T]:
        """For a truth, or other numbers that take long to come by."""
        path = self.folder / f"{name}-{workload.name}.json"
        if not path.exists():
            path.write_text(json.dumps(compute(workload)))
        return json.loads(path.read_text())

    def truth(self, workload: Workload, loaded: bool) -> list[int]:
        return self.remembered("truth-loaded" if loaded else "truth", workload, lambda own: own.truth(loaded))

    def config(
        self, folder: Path, topic: Topic, lake: str = "lake", merge: dict[str, str] | None = None, **settings: object
    ) -> str:
        """`settings` are the table's."""
        if topic.form == "cassandra":
            ddl_file, ddl, settings = "orders.cql", cells.cql(topic.workload), cells.SETTINGS | settings
        else:
            ddl_file, ddl = "orders.sql", topic.workload.ddl("postgres" if topic.form == "postgres" else "mysql")
        write_anew(folder / ddl_file, ddl)
        table = {"topics": [topic.name], "ddl": ddl_file} | settings
        config = {"lake": lake, "merge": merge or {}, "tables": {"orders": table}}
        if address := self.kafka.address if topic.ends else self._broker_address:
            config["kafka"] = {"bootstrap.servers": address}
        if topic.form == "avro":
            config["schema_registry"] = {"url": Registry(messages.avro_schemas(topic.workload)).url}
        return write_anew(folder / "lakefeed.yaml", yaml.safe_dump(config))

    def run(self, config: str, *arguments: str) -> None:
        command = [sys.executable, "-m", "lakefeed", *arguments, "--config", config, "--log-level", "warning"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def load(self, config: str, keys: int) -> None:
        self.run(config, "snapshot", "orders", "--from", self.history(keys), "--taken-at", TAKEN_AT)
        self.run(config, "merge")
        self.run(config, "compact")

    def topic(self, workload: Workload, form: str) -> Topic:
        name = f"prod.{form}-{workload.name}.orders"

        def fill(_: Workload) -> list[list[int]]:
            if name in self.kafka.admin().list_topics(timeout=TIMEOUT).topics:  # from a run that was interrupted
                self.kafka.delete_topic(name)
            self.kafka.create_topic(name, messages.PARTITIONS, {"max.message.bytes": messages.LARGEST_MESSAGE})
            return messages.fill(self.kafka.address, name, workload, form)

        return Topic(name, self.remembered(f"topic-{form}", workload, fill), workload, form)

    def history(self, keys: int, uuid_keys: bool = False, suffix: str = "parquet") -> str:
        """The rows from before the first event, as Parquet or as CSV with a header."""
        workload = Workload(0, keys, uuid_keys=uuid_keys)

        def write(folder: Path) -> None:
            with duckdb.connect() as connection:
                connection.execute(f"COPY ({workload.typed(workload.loaded())}) TO ?", [f"{folder}/orders.{suffix}"])

        return str(self.kept(f"{suffix}-{workload.name}", write) / f"orders.{suffix}")

    def loaded_lake(self, keys: int) -> Path:
        """Those rows in raw and merged."""
        topic = Topic("prod.shop.orders", [], Workload(0, keys), "json")
        return self.kept(f"exported-{keys}", lambda folder: self.load(self.config(folder, topic), keys))

    def delta_table(self, keys: int) -> Path:
        """Those rows as the baselines keep them."""
        workload = Workload(0, keys)
        members = ", ".join(f"'{column.name}': {messages.as_sent(column, True)}" for column in workload.columns)
        query = f"""
            SELECT '{{"id":' || id || '}}' AS row_key, 'r' AS op, 0::BIGINT AS ts_ms,
                to_json({{{members}}})::VARCHAR AS json_record FROM {with_hash(workload.loaded())}"""

        def write(folder: Path) -> None:
            with duckdb.connect() as connection:
                write_deltalake(folder / "raw", connection.sql(query).to_arrow_reader())

        return self.kept(f"delta-{keys}", write)


def write_anew(path: Path, text: str) -> str:
    """The file that is there may be a link to one that is kept."""
    path.unlink(missing_ok=True)
    path.write_text(text)
    return str(path)
