"""Faults in a connector's settings, and in how a table's config fits its connector and its messages."""

import re
from collections import Counter
from collections.abc import Iterator

from lakefeed.connectors.facts import CheckFinding, TableFacts, listed
from lakefeed.connectors.registry import CONNECTORS, connector_named
from lakefeed.connectors.source import is_sent
from lakefeed.debezium.connectors import connector_of_class
from lakefeed.debezium.decoding.images import NO_KEY
from lakefeed.debezium.decoding.keys import left_out
from lakefeed.debezium.schemas import unescape
from lakefeed.kafka.connector_settings import (
    ENCODING_DEFAULTS,
    HASHED,
    SCHEMALESS_ENCODING_DEFAULTS,
    WITHHOLDING,
    RunningConnector,
    is_default,
    without_salts,
)

# Each of these values lets a connector pass over a change. A connector's `checks` add the settings that only it has.
_SKIPPING = {
    "errors.tolerance": ("all",),
    "event.processing.failure.handling.mode": ("warn", "skip", "ignore"),
    "schema.history.internal.skip.unparseable.ddl": ("true",),
}
_OPERATIONS = {"c": "inserts", "u": "updates", "d": "deletes"}


def connector_findings(connector: RunningConnector) -> Iterator[CheckFinding]:
    settings = {name: value.strip().lower() for name, value in connector.settings.items()}
    subject = f"connector {connector.name}"
    if connector.faults:
        cause = f"It is not running: {', '.join(connector.faults)}."
        yield CheckFinding("failed", "connector-state", subject, cause, "Kafka Connect's log has the reason.")
    particular = {name: unsafe for known in CONNECTORS for name, unsafe in known.checks.skipping_settings.items()}
    for name, unsafe in (_SKIPPING | particular).items():
        if settings.get(name) in unsafe:
            cause = f"{name}={settings[name]} lets it pass over changes."
            yield CheckFinding("loss", "skipped-changes", subject, cause, "Remove the setting.")
    skipped = re.split(r"\s*,\s*", settings.get("skipped.operations", "t"))
    if lost := [what for letter, what in _OPERATIONS.items() if letter in skipped]:
        cause = f"skipped.operations leaves out {' and '.join(lost)}."
        yield CheckFinding("loss", "skipped-changes", subject, cause, "Set skipped.operations=none.")
    kind = connector_named(connector_of_class(connector.settings.get("connector.class", "")))
    if kind.checks.sends_truncates and "t" in skipped:
        cause = "It sends no event for TRUNCATE, so the lake may keep rows that are gone."
        yield CheckFinding("warning", "truncate", subject, cause, "Set skipped.operations=none.")
    for name in re.split(r"\s*,\s*", connector.settings.get("transforms", "").strip()):
        own = {key.removeprefix(f"transforms.{name}."): value for key, value in settings.items()}
        if settings.get(f"transforms.{name}.type", "").endswith((".extractnewrecordstate", ".extractnewdocumentstate")):
            yield from _flattening_findings(subject, name, own, settings.get("tombstones.on.delete") != "false")


def _flattening_findings(subject: str, name: str, own: dict[str, str], has_tombstones: bool) -> Iterator[CheckFinding]:
    """`own` holds the settings of the flattening transform that is called `name`."""
    mode, older = own.get("delete.tombstone.handling.mode"), own.get("delete.handling.mode")
    tombstones_pass = has_tombstones and own.get("drop.tombstones") == "false"
    fix = f"Set transforms.{name}.delete.tombstone.handling.mode=rewrite."
    if mode == "drop" or (mode is None and older == "drop" and not tombstones_pass):
        yield CheckFinding("loss", "dropped-deletes", subject, "Its flattening transform drops deletes.", fix)
    elif mode is None and older is None and not tombstones_pass:
        cause = "Its flattening transform has no delete mode, and before Debezium 3.2 the default drops deletes."
        yield CheckFinding("warning", "dropped-deletes", subject, cause, fix)
    if own["type"].endswith("recordstate") and own.get("replace.null.with.default") != "false":
        cause = "Its ExtractNewRecordState puts a column's DEFAULT in place of NULL."
        yield CheckFinding(
            "warning", "default-for-null", subject, cause, f"Set transforms.{name}.replace.null.with.default=false."
        )


def table_findings(facts: TableFacts) -> Iterator[CheckFinding]:
    yield from _messages(facts)
    yield from _narrow_key(facts)
    for connector in facts.connectors:
        yield from _settings_not_repeated(facts, connector)
        yield from _partial_snapshot(facts, connector)
        yield from _not_hashed(facts, connector)


def _messages(facts: TableFacts) -> Iterator[CheckFinding]:
    unusable = sum((sample.unusable for sample in facts.samples), Counter[str]())
    if unusable.pop(NO_KEY, 0):
        fix = (
            "Give the table a primary key, or name the columns that identify a row in `primary_key`. "
            "If rows are only inserted, set `mode: append`."
        )
        yield facts.found("failed", "no-key", "Its messages have no key.", fix)
    if facts.table.mode == "append" and any(sample.has_updates for sample in facts.samples):
        cause = "`mode: append` takes only inserts, and its latest messages hold others, or lack their `op`."
        yield facts.found("failed", "no-key", cause, "Name the columns that identify a row in `primary_key` instead.")
    for reason, count in unusable.items():
        cause = f"{count} of the {sum(s.records for s in facts.samples)} sampled records are of no use: {reason}."
        yield facts.found("warning", "dead-letters", cause, "Ingest keeps them as dead letters; see `lakefeed dlq`.")
    latest = [sample.schemas[-1] for sample in facts.samples if sample.schemas]
    if any(not schema.columns for schema in latest) and not (facts.declared or facts.table.ddl or facts.table.source):
        cause = "Its messages carry no schema, and nothing else gives the columns' types."
        yield facts.found("failed", "no-types", cause, "Add `ddl` or `source` to the table.")
    names = {unescape(name, facts.table.debezium) for schema in latest for name in schema.names}
    if names and facts.table.source and (absent := [name for name in facts.declared if name not in names]):
        yield facts.found(
            "warning",
            "missing-column",
            f"The latest messages lack {listed(absent)}.",
            "Unless the columns are new, check column.exclude.list and include.unknown.datatypes on the connector.",
        )
    yield from _positions(facts)


def _positions(facts: TableFacts) -> Iterator[CheckFinding]:
    needed = {known.title: known.checks.position_fields for known in CONNECTORS if known.checks.position_fields}
    choices = ", or ".join(f"{','.join(fields.all)} for {database}" for database, fields in needed.items())
    fix = f"Send envelopes, or set add.fields=op,ts_ms,source.ts_ms and with it {choices}."
    for sample in (sample for sample in facts.samples if any(origin.flattened for origin in sample.origins)):
        if not sample.has_positions:
            cause = "Its flattened records carry no log position, so a change that is sent again can undo a later one."
            yield facts.found("warning", "no-position", cause, fix)
        for _, position, companion in needed.values():
            if position in sample.source_fields and companion not in sample.source_fields:
                cause = f"Its flattened records carry {position} without {companion}, so a failover may not show."
                yield facts.found("warning", "no-position", cause, fix)


def _narrow_key(facts: TableFacts) -> Iterator[CheckFinding]:
    for sample in facts.samples:
        # A router adds a member of its own to the key.
        sent = [name for name in sample.message_key if any(name in schema.names for schema in sample.schemas)]
        if lacking := left_out(facts.table.primary_key, sent):
            cause = f"primary_key leaves {listed(lacking)} out of the message key, so several rows may share it."
            yield facts.found("failed", "key-not-unique", cause, "Remove `primary_key`, or name all the key's columns.")


def _settings_not_repeated(facts: TableFacts, connector: RunningConnector) -> Iterator[CheckFinding]:
    """The table's `debezium` must repeat those of the connector's settings that the messages do not show."""
    schemaless = any(not sample.schemas[-1].columns for sample in facts.samples if sample.schemas)
    actual, own = connector.for_config(schemaless), without_salts(facts.table.debezium)
    stated = {
        name: value
        for name, value in own.items()
        if name in ENCODING_DEFAULTS | (SCHEMALESS_ENCODING_DEFAULTS if schemaless else {})
        and not is_default(name, value)
    }
    for name in sorted(actual.keys() | stated.keys()):
        if own.get(name, "").lower() == actual.get(name, "").lower():
            continue
        if name == "decimal.handling.mode" and name not in stated and not schemaless:
            continue  # The message's schema and the declared type together show the mode.
        value = actual.get(name, "its default")
        cause = f"The connector's {name} is {value}, and the table's `debezium` does not say so."
        leaks = bool(WITHHOLDING.fullmatch(name) and facts.table.source)  # verify would read what Kafka never sees
        yield facts.found("failed" if name in stated or leaks else "warning", "debezium", cause, "Make the two agree.")


def _partial_snapshot(facts: TableFacts, connector: RunningConnector) -> Iterator[CheckFinding]:
    overridden = re.sub(r'["\[\]]', "", connector.settings.get("snapshot.select.statement.overrides", "")).split(",")
    names = [origin.name or origin.topic for sample in facts.samples for origin in sample.origins]
    names += facts.table.topics
    if facts.table.resnapshot != "partial" and any(
        name.endswith("." + table.strip()) for name in names for table in overridden
    ):
        yield facts.found(
            "warning",
            "partial-snapshot",
            "snapshot.select.statement.overrides may keep rows out of the connector's snapshots, "
            "and a second snapshot would then remove them from the lake.",
            "Set `resnapshot: partial` on the table.",
        )


def _not_hashed(facts: TableFacts, connector: RunningConnector) -> Iterator[CheckFinding]:
    """Debezium applies only one rule to a column. If told to propagate its type and to hash it, it does not hash."""
    hashing = facts.table.model_copy(update={"debezium": {HASHED: without_salts(connector.settings).get(HASHED, "")}})
    typed = {name for sample in facts.samples for schema in sample.schemas[-1:] for name, _ in schema.source_types}
    names = [name for name in sorted(typed) if not all(is_sent(hashing, table, name) for table in facts.captured())]
    if names:
        yield facts.found(
            "failed",
            "not-hashed",
            f"The connector is told to hash {listed(names)}, but sends the true values, as it propagates their type.",
            "Make column.propagate.source.type and datatype.propagate.source.type leave these columns out.",
        )
