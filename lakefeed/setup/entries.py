"""The settings that `init` writes for each table, and those of them that go into `defaults`."""

from collections import Counter
from typing import Any

from lakefeed.config import Table
from lakefeed.connectors import closing_all, open_sources
from lakefeed.connectors.decimals import fitting_decimals, is_left_as_text
from lakefeed.setup.databases import table_url
from lakefeed.setup.discovery import FoundTable


def settings_of(table: FoundTable, *, heal: bool, ddl: str | None, name: str | None = None) -> dict[str, Any]:
    """Those that tables can share. A `name`, such as {table}, replaces the table's own at the end of each value."""

    def named(text: str) -> str:
        head, _, last = text.rpartition(".")
        return f"{head}.{name}".lstrip(".") if name and last == table.name else text

    settings: dict[str, Any] = {"topics": [named(table.topic)]}
    schema, source_table = table.place
    if table.database and schema:
        shards = [table_url(table.database.url, *shard.split(".", 1)) for shard in table.shards]
        settings["source"] = shards or table_url(table.database.url, schema, named(source_table))
        settings |= {"heal": "true"} if heal else {}
    if ddl:
        settings["ddl"] = ddl
    return settings | ({"debezium": table.debezium} if table.debezium else {})


def shared_settings(tables: list[FoundTable], *, heal: bool, ddl: str | None) -> dict[str, Any]:
    """The settings that most tables share."""
    candidates = [settings_of(table, heal=heal, ddl=ddl, name="{table}") for table in tables]
    commonest, count = Counter(map(repr, candidates)).most_common(1)[0]
    shared = dict(next(settings for settings in candidates if repr(settings) == commonest))
    if "{table}" not in shared["topics"][0]:
        shared = {key: value for key, value in shared.items() if key not in ("topics", "source", "heal")}
    if not all(shared.get("debezium", {}).keys() <= table.debezium.keys() for table in tables):
        del shared["debezium"]  # a table can override a default's key, but not remove it
    return shared if count > 1 else {}


def own_settings(settings: dict[str, Any], defaults: dict[str, Any], name: str) -> dict[str, Any]:
    """The settings that the table does not get from `defaults`."""

    def inherited(key: str) -> Any:
        value = defaults.get(key)
        values = [value] if isinstance(value, str) and key == "topics" else value
        if isinstance(values, list):
            return [str(item).replace("{table}", name) for item in values]
        return value.replace("{table}", name) if isinstance(value, str) else value

    own = {key: value for key, value in settings.items() if value != inherited(key)}
    if "topics" in own and "topics" in defaults and defaults.get("source") and "source" not in settings:
        own["source"] = None  # the default names a table of another database
    if defaults.get("heal"):  # which may be the user's `false`
        own.pop("heal", None)
        own |= {} if own.get("source", defaults.get("source")) else {"heal": "false"}
    return own


def keyless_settings(table: FoundTable) -> dict[str, Any]:
    """For a table whose messages have no key. An empty `primary_key` is for the user to fill in."""
    key = table.database.unique_key(".".join(table.place)) if table.database else ()
    return {"primary_key": list(key)} if key or table.has_updates else {"mode": "append"}


def decimal_types(table: Table) -> dict[str, str]:
    """The `types` for those of its NUMERIC columns with no scale that a decimal can hold."""
    with closing_all(open_sources(table)) as sources:
        fitting = fitting_decimals(sources)
    return {name: str(type) for name, type in fitting.items() if type and is_left_as_text(table, name)}
