"""`lakefeed check`: tries each service that the config names, and then looks at each table."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import TypeVar

from lakefeed import catalogs
from lakefeed.config import Config, Table
from lakefeed.connectors.facts import CheckFinding, listed
from lakefeed.errors import explained
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.kafka.connect import list_connectors
from lakefeed.kafka.registry import SchemaRegistry
from lakefeed.kafka.unread_topics import UNREAD_FIX, unread_topics
from lakefeed.lake import paths
from lakefeed.lake.store import Store
from lakefeed.setup.sampling import Sampler
from lakefeed.setup.wiring import TABLE_CHECKS

T = TypeVar("T")


def check(config: Config, tables: list[Table], records: int) -> list[CheckFinding]:
    """`records` is about how many of each table's latest records are sampled."""
    findings: list[CheckFinding] = []

    def attempt(part: str, action: Callable[[], T], success: str) -> T | None:
        try:
            result = action()
        except Exception as failure:  # one dead service must not hide the others' findings
            error = explained(failure)
            findings.append(
                CheckFinding("failed", part, part, error.cause, error.fix or f"Check `{part}` in the config.")
            )
            return None
        findings.append(CheckFinding("ok", part, part, success))
        return result

    with ExitStack() as stack:

        def connect_kafka() -> Sampler:
            return Sampler(config, stack.enter_context(closing(KafkaCluster(config.kafka))))

        attempt("lake", partial(_try_lake, config), f"{config.lake} can be written and read.")
        streamed = any(table.topics for table in tables)
        sampler = attempt("kafka", connect_kafka, "The broker answers.") if streamed or config.kafka else None
        if config.schema_registry:
            attempt("schema_registry", SchemaRegistry(config.schema_registry).require_answer, "It answers.")
        for catalog in catalogs.configured(config):
            attempt(catalog.setting, catalog.check, "It answers.")
        connectors = None
        if config.connect:
            connectors = attempt("connect", partial(list_connectors, config.connect.url), "It answers.")
        for model, check_tables in TABLE_CHECKS.items():
            if own := [table for table in tables if table.model == model]:
                findings += check_tables(config, own, sampler, connectors, records)
        if sampler and len(tables) == len(config.tables):
            for prefix, topics in unread_topics(config, sampler.topics).items():
                cause = f"No table reads {listed(topics)}."
                findings.append(CheckFinding("warning", "unread-topic", f"connector {prefix}", cause, UNREAD_FIX))
    return list(dict.fromkeys(findings))


def _try_lake(config: Config) -> None:
    store, name = Store(config.lake), paths.new_probe()
    with store.create(name) as file:
        file.write(b"check")
    try:
        store.read(name)
        store.list(paths.ROOT, recursive=False)
    finally:
        store.delete([name])
