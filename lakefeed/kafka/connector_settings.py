"""A Debezium connector's settings, and those of them that a table's `debezium` has to repeat."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

# The settings that change how values are written without showing in the messages, and Debezium's defaults.
ENCODING_DEFAULTS = {
    "decimal.handling.mode": "precise",
    "binary.handling.mode": "bytes",
    "field.name.adjustment.mode": "none",
    "unavailable.value.placeholder": "__debezium_unavailable_value",
}
# Without a schema in the messages, these do not show either.
SCHEMALESS_ENCODING_DEFAULTS = {"time.precision.mode": "adaptive", "bigint.unsigned.handling.mode": "long"}
# The settings that keep a column, or its true values, out of Kafka.
WITHHOLDING = re.compile(r"column\.((ex|in)clude\.list|blacklist|mask\..*|truncate\..*)")
HASHED = "column.mask.hash"


@dataclass(frozen=True)
class RunningConnector:
    """A connector as Kafka Connect lists it."""

    name: str
    settings: dict[str, str] = field(repr=False)
    faults: tuple[str, ...] = ()  # "task 0 is FAILED"

    @property
    def prefix(self) -> str:
        """With which its topics start. Its events have this in `source.name`."""
        return self.settings.get("topic.prefix") or self.settings.get("database.server.name", "")

    def for_config(self, schemaless: bool) -> dict[str, str]:
        """What a table's `debezium` has to repeat."""
        defaults = ENCODING_DEFAULTS | (SCHEMALESS_ENCODING_DEFAULTS if schemaless else {})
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
    return value.lower().removesuffix("_time_microseconds") == (ENCODING_DEFAULTS | SCHEMALESS_ENCODING_DEFAULTS).get(
        name
    )


def connectors_of(
    connectors: Iterable[RunningConnector], names: set[str], topics: Iterable[str]
) -> list[RunningConnector]:
    """The connectors that write some topics: by the `names` that the messages give, or else by the topics' prefix."""
    return [
        c for c in connectors if (c.prefix in names if names else any(t.startswith(c.prefix + ".") for t in topics))
    ]
