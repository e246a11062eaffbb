"""The Debezium connectors that a Kafka Connect cluster runs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from lakefeed.config import Config, Table
from lakefeed.debezium.connectors import UnknownConnector, connector_of_class, require_known
from lakefeed.errors import Unavailable

# The settings that change how values are written without showing in the messages, and Debezium's defaults.
UNREVEALED = {
    "decimal.handling.mode": "precise",
    "binary.handling.mode": "bytes",
    "field.name.adjustment.mode": "none",
    "unavailable.value.placeholder": "__debezium_unavailable_value",
}
# Without a schema in the messages, these do not show either.
UNREVEALED_WITHOUT_SCHEMA = {"time.precision.mode": "adaptive", "bigint.unsigned.handling.mode": "long"}
WITHHOLDING = re.compile(r"column\.((ex|in)clude\.list|blacklist|mask\..*|truncate\..*)")
HASHED = "column.mask.hash"


@dataclass(frozen=True)
class RunningConnector:
    name: str
    settings: dict[str, str] = field(repr=False)
    faults: tuple[str, ...] = ()  # "task 0 is FAILED"

    @property
    def prefix(self) -> str:
        return self.settings.get("topic.prefix") or self.settings.get("database.server.name", "")

    def refusal(self, subject: str) -> UnknownConnector | None:
        """Why lakefeed cannot read what this connector writes, if so."""
        try:
            require_known(subject, connector_of_class(self.settings.get("connector.class", "")))
        except UnknownConnector as error:
            return error
        return None

    def for_config(self, schemaless: bool) -> dict[str, str]:
        """What a table's `debezium` has to repeat."""
        defaults = UNREVEALED | (UNREVEALED_WITHOUT_SCHEMA if schemaless else {})
        return {
            name: value
            for name, value in sorted(without_salts(self.settings).items())
            if WITHHOLDING.fullmatch(name) or (name in defaults and not is_default(name, value))
        }


def without_salts(settings: dict[str, str]) -> dict[str, str]:
    """The name of a setting that hashes columns holds the salt, which is a secret."""
    hashed = sorted(value for name, value in settings.items() if name.startswith(HASHED))
    others = {name: value for name, value in settings.items() if not name.startswith(HASHED)}
    return others | ({HASHED: ",".join(hashed)} if hashed else {})


def is_default(name: str, value: str) -> bool:
    return value.lower().removesuffix("_time_microseconds") == (UNREVEALED | UNREVEALED_WITHOUT_SCHEMA).get(name)


def list_connectors(url: str) -> list[RunningConnector]:
    import httpx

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


def connectors_of(
    connectors: Iterable[RunningConnector], names: set[str], topics: Iterable[str]
) -> list[RunningConnector]:
    """By the names that the messages give, or else by the topics' prefix."""
    return [
        c for c in connectors if (c.prefix in names if names else any(t.startswith(c.prefix + ".") for t in topics))
    ]


def with_withheld_columns(config: Config) -> Config:
    """Each table's `debezium` with the settings by which its connector keeps columns out of Kafka just now."""
    if not config.connect:
        return config
    connectors = list_connectors(config.connect.url)

    def completed(table: Table) -> Table:
        settings = dict(table.debezium)
        for owner in connectors_of(connectors, set(), [re.sub(r"[\\^]", "", topic) for topic in table.topics]):
            for name, patterns in without_salts(owner.settings).items():
                if WITHHOLDING.fullmatch(name):
                    settings[name] = ",".join(dict.fromkeys(filter(None, [settings.get(name), patterns])))
        return table.model_copy(update={"debezium": settings})

    return config.model_copy(update={"tables": {name: completed(table) for name, table in config.tables.items()}})
