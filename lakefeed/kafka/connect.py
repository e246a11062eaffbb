"""Asks a Kafka Connect cluster which Debezium connectors it runs."""

from typing import Any

import httpx

from lakefeed.config import Config, Table
from lakefeed.errors import Unavailable
from lakefeed.kafka.connector_settings import RunningConnector
from lakefeed.kafka.withholding import withholding_settings


def list_connectors(url: str) -> list[RunningConnector]:
    try:
        reply = httpx.get(f"{url.rstrip('/')}/connectors?expand=info&expand=status", timeout=15)
        if reply.is_success:
            found = [_connector(name, entry["info"]["config"], entry["status"]) for name, entry in reply.json().items()]
            return [connector for connector in found if connector.prefix]
        reason = f"HTTP {reply.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        reason = f"{type(error).__name__}: {error}"
    except (ValueError, KeyError, TypeError, AttributeError):
        reason = "the answer is not Kafka Connect's"
    raise Unavailable(f"Kafka Connect at {url} did not list its connectors: {reason}.", "Check `connect.url`.")


def _connector(name: str, settings: dict[str, object], status: dict[str, Any]) -> RunningConnector:
    parts = [("the connector", status["connector"]), *((f"task {task['id']}", task) for task in status["tasks"])]
    faults = tuple(f"{what} is {part['state']}" for what, part in parts if part["state"] != "RUNNING")
    return RunningConnector(name, {key: str(value) for key, value in settings.items() if value is not None}, faults)


def with_withheld_columns(config: Config) -> Config:
    """Adds to each table's `debezium` the settings by which its connector now keeps columns and rows out of Kafka."""
    if not config.connect:
        return config
    connectors = list_connectors(config.connect.url)

    def completed(table: Table) -> Table:
        return table.model_copy(update={"debezium": withholding_settings(connectors, table)})

    return config.model_copy(update={"tables": {name: completed(table) for name, table in config.tables.items()}})
