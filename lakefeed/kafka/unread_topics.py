"""Finds the topics of the config's connectors that no table reads, by their names alone."""

import re
from collections.abc import Collection

from lakefeed.config import Config

UNREAD_FIX = "Add the new tables with `lakefeed init`, or leave them out for good with `lakefeed init --exclude REGEX`."

# The copies that gh-ost (_orders_gho, _ghc, _ghk and _del) and pt-online-schema-change (_orders_new and _old) work on.
_SHADOW_TABLE = re.compile(r"_.+_(gho|ghc|ghk|del|new|old)")


def unread_topics(config: Config, on_broker: Collection[str]) -> dict[str, list[str]]:
    """By the connector's prefix. Topics that were left out on purpose, by the user or by `init`, are not among them."""
    read = read_topics(config, on_broker)
    prefixes = set(map(prefix_of, read)) - {""}
    found: dict[str, list[str]] = {}
    for topic in sorted(set(on_broker) - read - set(config.init.skipped)):
        is_declined = is_shadow_table(topic) or is_commented_out(config, topic)
        if prefix_of(topic) in prefixes and config.init.selects(topic) and not is_declined:
            found.setdefault(prefix_of(topic), []).append(topic)
    return found


def read_topics(config: Config, on_broker: Collection[str]) -> set[str]:
    """The topics that the config names, and those of the broker that its patterns match."""
    given = {topic for table in config.tables.values() for topic in table.topics}
    named = {topic for topic in given if not topic.startswith("^")}
    with_patterns = [table for table in config.tables.values() if not named.issuperset(table.topics)]
    return named | {topic for topic in on_broker if any(table.reads(topic) for table in with_patterns)}


def prefix_of(topic: str) -> str:
    """The connector's `topic.prefix` in Debezium's prefix.schema.table, or "" for a name of another form."""
    return topic.rsplit(".", 2)[0] if topic.count(".") >= 2 else ""


def is_shadow_table(topic: str) -> bool:
    return bool(_SHADOW_TABLE.fullmatch(topic.rpartition(".")[2]))


def is_commented_out(config: Config, topic: str) -> bool:
    """Whether a comment in the config has a name that `init` could have given the topic's table."""
    without_numbers = re.sub(r"[_-]?(?<=[^\d.])\d+(?=\.|$)", "", topic)  # as a table of shards is named
    return not config.init.commented_out.isdisjoint([*table_names(topic), *table_names(without_numbers)])


def table_names(topic: str) -> list[str]:
    """The names that a topic's table can have, from the topic's last part to all of them."""
    parts = topic.split(".")
    joined = ("_".join(parts[-count:]) for count in range(1, len(parts) + 1))
    return [re.sub(r"^\W", "_", name)[:120] or "_" for name in joined]
