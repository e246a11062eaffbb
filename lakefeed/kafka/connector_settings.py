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
    "lob.enabled": "false",
}
# Without a schema in the messages, these do not show either.
SCHEMALESS_ENCODING_DEFAULTS = {"time.precision.mode": "adaptive", "bigint.unsigned.handling.mode": "long"}
# The settings that keep a column, or its true values, out of Kafka.
WITHHOLDING = re.compile(r"column\.((ex|in)clude\.list|blacklist|mask\..*|truncate\..*)|field\.(exclude\.list|renames)")
# With the value "document", a flattened record has each array as an object.
ARRAY_ENCODING = re.compile(r"transforms\..+\.array\.encoding")
HASHED = "column.mask.hash"


@dataclass(frozen=True)
class RunningConnector:
    """A connector as Kafka Connect lists it."""

    name: str
    settings: dict[str, str] = field(repr=False, hash=False)
    faults: tuple[str, ...] = ()  # "task 0 is FAILED"

    @property
    def prefix(self) -> str:
        """With which its topics start. Its events have this in `source.name`."""
        return self.settings.get("topic.prefix") or self.settings.get("database.server.name", "")

    @property
    def publication(self) -> str:
        return self.settings.get("publication.name", "dbz_publication")

    @property
    def renames_topics(self) -> bool:
        """Whether a table's topic may have another name than `topic_name` gives."""
        transforms = (name.strip() for name in self.settings.get("transforms", "").split(","))
        classes = " ".join(self.settings.get(f"transforms.{name}.type", "") for name in transforms)
        strategy = self.settings.get("topic.naming.strategy", "").strip()
        is_plain = not strategy or strategy.endswith((".SchemaTopicNamingStrategy", ".DefaultTopicNamingStrategy"))
        return (
            bool(re.search("Router|Topic", classes)) or not is_plain or self.settings.get("topic.delimiter", ".") != "."
        )

    def includes(self, level: str, name: str) -> bool:
        """Whether its lists let in a name of this level: database, schema or table. An unreadable list does not."""
        included = self.settings.get(f"{level}.include.list") or self.settings.get(f"{level}.whitelist")
        excluded = self.settings.get(f"{level}.exclude.list") or self.settings.get(f"{level}.blacklist")
        if included:
            return _is_listed(name, included) is True
        return not excluded or _is_listed(name, excluded) is False

    def sets_key_of(self, table: str) -> bool:
        """Whether `message.key.columns` gives this table's messages their key."""
        rules = self.settings.get("message.key.columns", "").split(";")
        return any(_is_listed(table, rule.rpartition(":")[0]) for rule in rules if ":" in rule)

    def for_config(self, schemaless: bool) -> dict[str, str]:
        """What a table's `debezium` has to repeat."""
        defaults = ENCODING_DEFAULTS | (SCHEMALESS_ENCODING_DEFAULTS if schemaless else {})
        return {
            name: value
            for name, value in sorted(without_salts(self.settings).items())
            if WITHHOLDING.fullmatch(name)
            or ARRAY_ENCODING.fullmatch(name)
            or (name in defaults and not is_default(name, value))
        }


def topic_name(prefix: str, table: str) -> str:
    """`table` is schema.table. Debezium puts _ for the characters that a topic's name cannot have."""
    return re.sub(r"[^A-Za-z0-9._-]", "_", f"{prefix}.{table}")


def _is_listed(name: str, patterns: str) -> bool | None:
    """None if the list comes from a config provider, or has a pattern that only Java can read."""
    if "${" in patterns:
        return None
    try:
        # A comma inside a pattern is escaped.
        each = (pattern.strip().replace("\\,", ",") for pattern in re.split(r"(?<!\\),", patterns))
        return any(re.fullmatch(pattern, name, re.IGNORECASE) for pattern in each)
    except re.error:
        return None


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
