"""`lakefeed init`: writes a config from what the broker holds, or adds the new tables to one."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lakefeed.config import Config, Table, parse_config
from lakefeed.config.init import InitSettings
from lakefeed.config.load import parse_yaml, read_file, with_comments
from lakefeed.connectors import connector_for, source_schemes
from lakefeed.connectors.facts import listed
from lakefeed.connectors.registry import CONNECTORS
from lakefeed.errors import Conflict, LakefeedError, UsageError, redact
from lakefeed.kafka.unread_topics import is_commented_out, table_names
from lakefeed.remedies import NO_OTHER_SOURCE
from lakefeed.setup import config_text
from lakefeed.setup.databases import table_url, typed_sources
from lakefeed.setup.discovery import FoundTable, name_tables
from lakefeed.setup.entries import decimal_types, keyless_settings, own_settings, settings_of, shared_settings
from lakefeed.setup.options import InitOptions
from lakefeed.setup.survey import Survey, survey
from lakefeed.setup.wiring import TABLE_LISTERS

_BOM = "\ufeff"
_KEYLESS = "  # its rows change, and its messages have no key: name the columns that identify a row"


@dataclass
class InitResult:
    created: bool
    added: dict[str, list[str]] = field(default_factory=dict)  # table, and its topics
    keyless: list[str] = field(default_factory=list)  # written as comments, since they need a `primary_key`
    untyped: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    append_only: list[str] = field(default_factory=list)  # those of `added` that have `mode: append`
    repartitioned: dict[str, list[str]] = field(default_factory=dict)  # a table that was there, and its new `topics`


def init_config(path: Path, options: InitOptions) -> InitResult:
    created = not path.exists()
    original = b"" if created else read_file(path)
    text = _first_text(path, options) if created else _text_with_sections(original, path, options)
    before = _parse(text, path)
    found = _find(before, parse_yaml(text.encode(), path), path, options)
    result = InitResult(created, repartitioned=found.topics, notes=found.notes)
    result.skipped = {topic: why for topic, why in found.skipped.items() if topic not in before.init.skipped}
    tables = _named(found, before)
    if created:
        _require_tables(tables, result)

    kept = options.to_keep(before.init, found.read)
    still_idle = {topic for topic in before.init.skipped if not options.choice(before.init).selects(topic)}
    text = _with_choices(text, path, before.init, kept.model_copy(update={"skipped": sorted(found.idle | still_idle)}))
    for name, topics in found.topics.items():
        text = config_text.with_value(text, ("tables", name, "topics"), topics)
    heal = bool(options.source) or any(table.heal for table in before.tables.values())
    if created and not tables[0].settings and (shared := shared_settings(tables, heal=heal, ddl=kept.ddl)):
        text = config_text.with_sections(text, {"defaults": shared})
    if tables and not before.tables:
        text = _with_live_tables(text, path)
    entries = _entries(text, path, tables, result, heal=heal, ddl=kept.ddl)
    text = config_text.with_tables(text, entries)

    after = _parse(text, path)
    _require_only_additions(before, after, result, path, entries)
    result.untyped = [t.name for t in tables if t.name in result.added and _lacks_types(t, after.tables[t.name])]
    if thawed := [table.name for table in tables if not set(table.members).isdisjoint(before.init.skipped)]:
        result.notes.append(
            f"The topic of {listed(thawed)} holds rows from an earlier life of the table, such as its time as a "
            "partition. Unless `heal` is on, load the table with `lakefeed snapshot`."
        )
    if (new := _in_form_of(original.decode(), text).encode()) != original:
        _write(path, original, new)
    return result


def _with_live_tables(text: str, path: Path) -> str:
    """For a config that gets its first tables. A choice that it has made already stays."""
    document = parse_yaml(text.encode(), path)
    if "defaults" not in document:
        return config_text.with_sections(text, {"defaults": {"live": "true"}})
    return text if "live" in document["defaults"] else config_text.with_value(text, ("defaults", "live"), "true")


def _first_text(path: Path, options: InitOptions) -> str:
    lists_tables = (options.source or "").partition("://")[0] in TABLE_LISTERS
    if not lists_tables and "bootstrap.servers" not in options.sections.get("kafka", {}):
        raise UsageError(f"There is no {path} yet.", "Name the broker with --bootstrap-servers.")
    return config_text.block({"lake": "./lake"} | options.sections) + "tables:\n"


def _text_with_sections(original: bytes, path: Path, options: InitOptions) -> str:
    sections = _new_sections(path, parse_yaml(original, path), options.sections)
    return config_text.with_sections(original.decode().removeprefix(_BOM).replace("\r\n", "\n"), sections)


def _find(config: Config, document: Any, path: Path, options: InitOptions) -> Survey:
    # A database that lists its own tables is asked again if all tables of the config are from it.
    in_config = {url.rpartition("/")[0] for t in config.tables.values() for url in typed_sources(t, document) or [""]}
    source = options.source or (in_config.pop() if len(in_config) == 1 else "")
    if list_tables := TABLE_LISTERS.get(source.partition("://")[0]):
        return Survey(list_tables(source, document, path, options.choice(config.init)))
    if options.source and not table_url(options.source, "any", "any"):
        examples = " or ".join(connector.access.url.base_example for connector in CONNECTORS if connector.access)
        raise UsageError(
            "--source does not name a server.",
            f"Write {examples}, or cassandra://user:password@host/keyspace. {NO_OTHER_SOURCE}.",
        )
    return survey(config, document, path, options)


def _named(found: Survey, config: Config) -> list[FoundTable]:
    """The tables to add, by name. One that the user has commented out is not added again."""
    declined, tables = config.init.commented_out, []
    for table in found.tables:
        if declined.isdisjoint(table_names(table.name)):
            tables.append(table)
        else:  # The topics of its partitions need not have its name.
            found.idle |= {topic for topic in table.members if not is_commented_out(config, topic)}
    name_tables(tables, config.tables)
    return sorted((table for table in tables if table.name not in declined), key=lambda table: table.name)


def _with_choices(text: str, path: Path, old: InitSettings, new: InitSettings) -> str:
    """Writes to the `init` section what differs."""
    changed = {
        key: str(value).lower() if isinstance(value, bool) else value
        for key, value in new.model_dump(exclude={"commented_out"}).items()
        if value != getattr(old, key)
    }
    if changed and "init" not in parse_yaml(text.encode(), path):
        return config_text.with_sections(text, {"init": changed})
    for key, value in changed.items():
        text = config_text.with_value(text, ("init", key), value)
    return text


def _entries(
    text: str, path: Path, tables: list[FoundTable], result: InitResult, *, heal: bool, ddl: str | None
) -> list[str]:
    """A line for each table, which is noted in `result`."""
    defaults = parse_yaml(text.encode(), path).get("defaults") or {}
    settings: dict[str, dict[str, Any]] = {}
    for table in tables:
        own = own_settings(table.settings or settings_of(table, heal=heal, ddl=ddl), defaults, table.name)
        if table.keyless and not defaults.get("primary_key"):
            own |= keyless_settings(table)
        settings[table.name] = own
        if own.get("mode") == "append":
            result.append_only.append(table.name)
        if own.get("primary_key") == []:
            result.keyless.append(table.name)
        else:
            result.added[table.name] = table.members

    def line(name: str) -> str:
        entry = config_text.entry(name, settings[name])
        return entry if name in result.added else f"# {entry}{_KEYLESS}"

    # With the settings from `defaults`, which may mask a column or give its type.
    drafts = _parse(config_text.with_tables(text, list(map(line, settings))), path).tables
    for table in tables:
        if table.database and table.database.tables and table.name in drafts and drafts[table.name].source:
            try:
                if types := decimal_types(drafts[table.name]):
                    settings[table.name]["types"] = types
            except LakefeedError as error:
                result.notes.append(f"{error.cause} No decimal types were chosen for {table.name}.")
    return list(map(line, settings))


def _require_only_additions(before: Config, after: Config, result: InitResult, path: Path, entries: list[str]) -> None:
    """An edit of the text can reach further than it should, as through YAML's anchors."""
    expected = {
        name: table.model_copy(update={"topics": result.repartitioned.get(name, table.topics)})
        for name, table in before.tables.items()
    }
    if after.tables.keys() != expected.keys() | result.added.keys() or not all(
        after.tables[name] == table for name, table in expected.items()
    ):
        changed = [config_text.entry(name, {"topics": topics}) for name, topics in result.repartitioned.items()]
        raise LakefeedError(
            f"init cannot add to {path} without changing it.", "\n".join(["Add these:", *entries, *changed])
        )


def _in_form_of(original: str, text: str) -> str:
    """With the byte order mark and the line ends that the file had."""
    if "\r\n" in original:
        text = text.replace("\n", "\r\n")
    return _BOM + text if original.startswith(_BOM) else text


def _parse(text: str, path: Path) -> Config:
    document = parse_yaml(text.encode(), path)
    return with_comments(
        parse_config(document | {"tables": document.get("tables") or {}}, path, source_schemes()), text
    )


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


def _require_tables(tables: list[FoundTable], result: InitResult) -> None:
    if all(table.keyless and keyless_settings(table).get("primary_key") == [] for table in tables):
        reasons = [f"{topic}: {why}" for topic, why in result.skipped.items()]
        reasons += [f"{table.topic}: its rows change, and its messages have no key." for table in tables]
        raise LakefeedError(
            "The broker has no topic that can make a table, so no config was written.",
            "\n".join(["Debezium creates a topic with its table's first row.", *result.notes, *reasons[:10]]),
        )


def _lacks_types(found: FoundTable, table: Table) -> bool:
    is_announced = found.dialect and connector_for(found.dialect).announces_schema_changes
    return found.schemaless and not (is_announced or table.ddl or table.source)


def _write(path: Path, original: bytes, new: bytes) -> None:
    """Replaces the file in one step. A new file that holds a secret can be read only by its owner."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(
            0o600 if path.exists() or any(redact(own) != own for own in config_text.scalars(new.decode())) else 0o666
        )
        with draft.open("wb") as file:
            file.write(new)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
            if path.read_bytes() != original:
                raise Conflict(f"{path} was edited while init ran, so nothing was added.", "Run init again.")
        draft.replace(path)
    except OSError as error:
        raise LakefeedError(f"Cannot write {path}: {error.strerror}.", "Name another file with --config.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
