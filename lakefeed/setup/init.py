"""`lakefeed init`: writes a config from what the broker holds, or adds the new tables to one."""

import os
import re
import shutil
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lakefeed.config import Config, Table, parse_config
from lakefeed.config.load import parse_yaml, read_document
from lakefeed.connectors import (
    closing_all,
    connector_for,
    connector_of_url,
    open_sources,
    parse_address,
    source_schemes,
)
from lakefeed.connectors.partition_tree import PartitionTree
from lakefeed.connectors.registry import CONNECTORS
from lakefeed.errors import LakefeedError, UsageError, redact
from lakefeed.kafka.cluster import KafkaCluster
from lakefeed.kafka.connect import list_connectors
from lakefeed.setup import config_text
from lakefeed.setup.discovery import FoundTable, Search, discover, name_tables
from lakefeed.setup.sampling import SNAPSHOT_RECORDS, Sampler
from lakefeed.setup.wiring import TABLE_LISTERS

_BOM = "\ufeff"
_KEYLESS = "  # its messages have no key: name the columns that identify a row"


@dataclass(frozen=True)
class InitOptions:
    sections: dict[str, Any]  # top-level settings as typed, so that ${VAR} is written and not its value
    topics: str | None = None
    exclude: str | None = None
    source: str | None = None
    ddl: str | None = None
    shards: bool = True
    snapshot_records: int = SNAPSHOT_RECORDS  # see `Sampler`


@dataclass
class InitResult:
    created: bool
    added: dict[str, list[str]] = field(default_factory=dict)  # table, and its topics
    keyless: list[str] = field(default_factory=list)
    untyped: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def init_config(path: Path, options: InitOptions) -> InitResult:
    result = InitResult(created=not path.exists())
    list_tables = TABLE_LISTERS.get((options.source or "").partition("://")[0])
    if options.source and not (list_tables or _table_url(options.source, "any", "any")):
        examples = " or ".join(connector.access.url.base_example for connector in CONNECTORS if connector.access)
        raise UsageError(
            "--source does not name a server.", f"Write {examples}, or cassandra://user:password@host/keyspace."
        )
    if result.created:
        if not list_tables and "bootstrap.servers" not in options.sections.get("kafka", {}):
            raise UsageError(f"There is no {path} yet.", "Name the broker with --bootstrap-servers.")
        original, text = "", config_text.block({"lake": "./lake"} | options.sections) + "tables:\n"
    else:
        document = read_document(path)
        original = path.read_bytes().decode()
        text = original.removeprefix(_BOM).replace("\r\n", "\n")
        text = config_text.with_sections(text, _new_sections(path, document, options.sections))
    before = _parse(text, path)
    if options.source and list_tables:
        tables = list_tables(options.source, parse_yaml(text.encode(), path), path, options.topics, options.exclude)
    else:
        tables = _new_tables(before, options, path, result)
    name_tables(tables, before.tables)
    # A table that the user has commented out is not added again.
    declined = config_text.commented_out(text)
    tables = sorted((table for table in tables if table.name not in declined), key=lambda table: table.name)
    if result.created and not list_tables:
        _require_tables(tables, result)
        text = config_text.with_sections(text, _defaults(tables, options))

    defaults = parse_yaml(text.encode(), path).get("defaults") or {}
    entries = []
    for table in tables:
        own = _differences(table.settings or _settings(table, options), defaults, table.name)
        if table.keyless:
            entries.append("# " + config_text.entry(table.name, own | {"primary_key": []}) + _KEYLESS)
            result.keyless.append(table.name)
        else:
            entries.append(config_text.entry(table.name, own))
            result.added[table.name] = table.members
    text = config_text.with_tables(text, entries)
    after = _parse(text, path)
    if after.tables.keys() != before.tables.keys() | result.added.keys() or not all(
        after.tables[name] == table for name, table in before.tables.items()
    ):
        raise LakefeedError(f"init cannot add to {path} without changing it.", "Add these:\n" + "\n".join(entries))
    result.untyped = [t.name for t in tables if t.name in result.added and _lacks_types(t, after.tables[t.name])]
    if entries or options.sections:
        _write(path, _in_form_of(original, text))
    return result


def _in_form_of(original: str, text: str) -> str:
    """With the byte order mark and the line ends that the file had."""
    if "\r\n" in original:
        text = text.replace("\n", "\r\n")
    return _BOM + text if original.startswith(_BOM) else text


def _table_url(base_url: str, schema: str, table: str) -> str | None:
    """None if `base_url` is not what --source takes."""
    access = connector_of_url(base_url).access
    return access.url.table_url(base_url, schema, table) if access else None


def _parse(text: str, path: Path) -> Config:
    document = parse_yaml(text.encode(), path)
    return parse_config(document | {"tables": document.get("tables") or {}}, path, source_schemes())


def _new_sections(path: Path, document: Any, sections: dict[str, Any]) -> dict[str, Any]:
    """The sections that the file lacks. One that it has must agree with the options."""
    present = document if isinstance(document, dict) else {}
    for key in sections.keys() & present.keys():
        given, written = sections[key], present[key]
        both_mappings = isinstance(given, dict) and isinstance(written, dict)
        if not (given.items() <= written.items() if both_mappings else given == written):
            raise UsageError(
                f"{path} has another `{key}` than the options give.", "Leave the option out, or edit the file."
            )
    return {key: value for key, value in sections.items() if key not in present}


def _new_tables(config: Config, options: InitOptions, path: Path, result: InitResult) -> list[FoundTable]:
    try:
        wanted, unwanted = re.compile(options.topics or "[^_]"), re.compile(options.exclude or "$^")
    except re.error as error:
        raise UsageError(f"{error.pattern!r} is not a regular expression: {error}.", "Write .* for any text.") from None
    connectors = list_connectors(config.connect.url) if config.connect else []
    with closing(KafkaCluster(config.kafka)) as cluster:
        sampler = Sampler(config, cluster, options.snapshot_records)
        topics = [topic for topic in sorted(sampler.topics) if wanted.match(topic) and not unwanted.match(topic)]
        trees = _partitioned_tables(config, options, path, result)
        search = Search(topics, bool(options.topics), options.shards, list(config.tables.values()), trees)
        discovery = discover(sampler, connectors, search)
    result.skipped = discovery.skipped
    return discovery.tables


def _partitioned_tables(
    config: Config, options: InitOptions, path: Path, result: InitResult
) -> list[PartitionTree] | None:
    """Those of the database of --source, or else of the one that all tables of the config name. None if not known."""
    tables = [table for table in config.tables.values() if table.source]
    if options.source and connector_of_url(options.source).snapshots_partitions_twice:
        settings = {"source": _table_url(options.source, "any", "any")}  # The table is never read.
        tables = list(parse_config({"lake": config.lake, "tables": {"init": settings}}, path).tables.values())
    urls = [url for table in tables for url in table.source]
    if not urls or not all(connector_of_url(url).snapshots_partitions_twice for url in urls):
        return None
    try:
        databases = {(at.server, at.database) for at in map(parse_address, urls)}
        if len(databases) > 1:
            return None
        with closing_all(open_sources(tables[0])) as sources:
            return sources[0].partition_trees()
    except LakefeedError as error:
        result.notes.append(f"{error.cause} Partitioned tables were looked for in the topics alone.")
        return None


def _require_tables(tables: list[FoundTable], result: InitResult) -> None:
    if not any(not table.keyless for table in tables):
        reasons = [f"{topic}: {why}" for topic, why in result.skipped.items()]
        reasons += [f"{table.topic}: its messages have no key." for table in tables]
        raise LakefeedError(
            "The broker has no topic that can make a table, so no config was written.",
            "\n".join(["Debezium creates a topic with its table's first row.", *reasons[:10]]),
        )


def _settings(table: FoundTable, options: InitOptions, name: str | None = None) -> dict[str, Any]:
    """All the settings that the table needs. A `name`, such as {table}, replaces its own at the end of each value."""

    def named(text: str) -> str:
        head, _, last = text.rpartition(".")
        return f"{head}.{name}".lstrip(".") if name and last == table.name else text

    settings: dict[str, Any] = {"topics": [named(table.topic)]}
    schema, source_table = table.place
    if options.source and schema and table.dialect in (None, connector_of_url(options.source).dialect):
        settings["source"] = _table_url(options.source, schema, named(source_table))
    if options.ddl:
        settings["ddl"] = options.ddl
    return settings | ({"debezium": table.debezium} if table.debezium else {})


def _defaults(tables: list[FoundTable], options: InitOptions) -> dict[str, Any]:
    """The settings that most tables share."""
    candidates = [_settings(table, options, "{table}") for table in tables]
    commonest, count = Counter(map(repr, candidates)).most_common(1)[0]
    shared = dict(next(settings for settings in candidates if repr(settings) == commonest))
    if "{table}" not in shared["topics"][0]:
        shared = {key: value for key, value in shared.items() if key not in ("topics", "source")}
    if not all(shared.get("debezium", {}).keys() <= table.debezium.keys() for table in tables):
        del shared["debezium"]  # a table can override a default's key, but not remove it
    return {"defaults": shared} if shared and count > 1 else {}


def _differences(settings: dict[str, Any], defaults: dict[str, Any], name: str) -> dict[str, Any]:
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
    return own


def _lacks_types(found: FoundTable, table: Table) -> bool:
    is_announced = found.dialect and connector_for(found.dialect).announces_schema_changes
    return found.schemaless and not (is_announced or table.ddl or table.source)


def _write(path: Path, text: str) -> None:
    """Replaces the file in one step. A new file that holds a secret can be read only by its owner."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(0o600 if path.exists() or redact(text) != text else 0o666)
        draft.write_bytes(text.encode())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        raise LakefeedError(f"Cannot write {path}: {error.strerror}.", "Name another file with --config.") from None
