"""The ways in which a table's data is lost or changed before it reaches Kafka."""

import json
from collections.abc import Iterator

from lakefeed.connectors.source import INTERVAL_MODE
from lakefeed.debezium.placeholders import lacks_placeholder
from lakefeed.debezium.schemas import MICROSECONDS
from lakefeed.model.types import Column
from lakefeed.setup.findings import DATES, CheckFinding, TableFacts, listed

_REPAIR = "Then correct the rows with `lakefeed verify --repair`."
_NULL_KEEPERS = {
    "value.converter.replace.null.with.default": "false",
    "value.converter.ignore.default.for.nullables": "true",
}
_EXACT_IN_A_DOUBLE = 15


def losses(facts: TableFacts) -> Iterator[CheckFinding]:
    if not shows_nulls(facts):
        yield from _defaults_for_nulls(facts)
    yield from _dropped_microseconds(facts)
    yield from _doubles(facts)
    if facts.dialect == "mysql":
        yield from _cascades(facts)
        yield from _zero_dates(facts)
        yield from _early_years(facts)
        yield from _snapshot_floats(facts)
    if facts.dialect == "postgres":
        yield from _not_a_number(facts)
        yield from _intervals(facts)
        yield from _unmarked_toast(facts)
        yield from _generated(facts)
        yield from _nested_arrays(facts)


def _nullable_with_default(facts: TableFacts) -> list[str]:
    columns = facts.sent() or facts.declared
    # Debezium gives a default of now() to the converter as the epoch.
    return [
        name
        for name, column in columns.items()
        if column.nullable and (column.default is not None or (column.computed_default and column.type.kind in DATES))
    ]


def shows_nulls(facts: TableFacts) -> bool:
    return any(None in facts.values(name) for name in _nullable_with_default(facts))


def _defaults_for_nulls(facts: TableFacts) -> Iterator[CheckFinding]:
    names = _nullable_with_default(facts)
    if not names or not facts.samples or any(facts.setting(name) == safe for name, safe in _NULL_KEEPERS.items()):
        return
    setting = "=".join(list(_NULL_KEEPERS.items())[any(sample.avro for sample in facts.samples)])
    yield facts.found(
        "loss" if facts.connectors or any(_default_was_sent(facts, name) for name in names) else "warning",
        "default-for-null",
        f"Unless told otherwise, the converter sends the DEFAULT in place of NULL in {listed(names)}, "
        "and no sampled message holds a null there.",
        f"Set {setting} on the connector. {_REPAIR} If it is set already, repeat it under `debezium`.",
    )


def _default_was_sent(facts: TableFacts, name: str) -> bool:
    column = facts.sent().get(name)
    # Without a schema in the messages, the default's wire form is not known.
    return column is None or any(
        value == json.loads(column.default) if column.default else _is_epoch(value) for value in facts.values(name)
    )


def _is_epoch(value: object) -> bool:
    return value == 0 or str(value).startswith(("1970-01-01T00:00:00Z", "1970-01-01Z"))


def _dropped_microseconds(facts: TableFacts) -> Iterator[CheckFinding]:
    def finer(column: Column | None) -> bool:
        return column is not None and column.type.element.kind in ("datetime", "time") and (column.digits or 0) > 3

    millis = [name for name, column in facts.sent().items() if column.wire == "millis"]
    names = [name for name in millis if finer(facts.in_database(name))]
    if not facts.sent() and facts.setting("time.precision.mode") == "connect":
        names = [name for name, column in facts.declared.items() if finer(column)]
    cause = f"time.precision.mode=connect drops the microseconds of {listed(names)}."
    fix = f"Remove the setting from the connector. {_REPAIR}"
    if not names and any(sample.connect_times for sample in facts.samples):
        names = [name for name in millis if facts.in_database(name) is None]
        cause = f"time.precision.mode=connect sends {listed(names)} without microseconds."
        fix += " If the columns hold none, let `ddl` or `source` show that."
    if names:
        yield facts.found("loss", "milliseconds", cause, fix)


def _doubles(facts: TableFacts) -> Iterator[CheckFinding]:
    sent, stated = facts.sent(), facts.setting("decimal.handling.mode") == "double"
    names = [
        name
        for name, column in facts.declared.items()
        if column.type.element.kind in ("decimal", "numeric")
        and (column.type.element.precision or 99) > _EXACT_IN_A_DOUBLE
        if (sent[name].type.element.kind == "double" if name in sent else stated)
    ]
    if names:
        cause = f"decimal.handling.mode=double rounds {listed(names)} to about 15 digits."
        yield facts.found("loss", "double", cause, f"Set it to precise or string. {_REPAIR}")


def _cascades(facts: TableFacts) -> Iterator[CheckFinding]:
    for action in dict.fromkeys(facts.cascades):
        yield facts.found(
            "loss" if "DELETE" in action else "warning",  # a parent's key seldom changes
            "cascade",
            f"A foreign key has {action}. The rows that it changes never reach the binlog.",
            "Have the application change the child rows itself, or run `lakefeed verify --repair` regularly.",
        )


def _zero_dates(facts: TableFacts) -> Iterator[CheckFinding]:
    columns = facts.sent() or facts.declared
    at_epoch = [
        name
        for name, column in columns.items()
        if column.type.kind in DATES and not column.nullable and any(map(_is_epoch, facts.values(name)))
    ]
    if names := facts.held.get("zero-date", at_epoch):
        seen = "The source holds zero dates" if "zero-date" in facts.held else "Messages hold 1970-01-01"
        cause = f"{seen} in {listed(names)}. Debezium sends a zero date in a NOT NULL column as 1970-01-01."
        yield facts.found("loss", "zero-date", cause, "Make the columns nullable; no connector setting avoids it.")
    years = [name for name, column in facts.declared.items() if column.declared == "year"]
    if names := facts.held.get("zero-year", [name for name in years if 1900 in facts.values(name)]):
        cause = f"{listed(names)} holds YEAR 0000, which Debezium sends as 1900 or 2000."
        yield facts.found("loss", "zero-year", cause, "Store NULL instead; no connector setting avoids it.")


def _early_years(facts: TableFacts) -> Iterator[CheckFinding]:
    if facts.setting("enable.time.adjuster") == "false":
        return
    cause = "Unless enable.time.adjuster is false, Debezium sends the years 1 to 99 as 1970 to 2069."
    fix = "Set enable.time.adjuster=false on the connector."
    if not facts.connectors:
        fix += " If it is set already, repeat it under `debezium`."
    if names := facts.held.get("early-year"):
        yield facts.found("loss", "early-year", f"{cause} The source holds such years in {listed(names)}.", fix)
    elif any(column.type.kind in ("date", "datetime") for column in (facts.sent() or facts.declared).values()):
        yield facts.found("warning", "early-year", cause, fix)


def _snapshot_floats(facts: TableFacts) -> Iterator[CheckFinding]:
    names = [name for name, column in facts.declared.items() if column.type.kind == "float"]
    if names and facts.setting("snapshot.mode") not in ("no_data", "schema_only", "never"):
        cause = f"The connector's snapshots round the FLOAT in {listed(names)} to six digits; its stream is exact."
        yield facts.found("warning", "float", cause, "Load the history with `lakefeed snapshot`, which is exact too.")


def _not_a_number(facts: TableFacts) -> Iterator[CheckFinding]:
    sent = facts.sent()
    names = [name for name, column in sent.items() if column.wire in ("unscaled", "variable")]
    if not sent and facts.setting("decimal.handling.mode") in (None, "precise"):
        names = [name for name, column in facts.declared.items() if column.declared == "numeric"]
    cause = "With decimal.handling.mode=precise, NaN and Infinity in a NUMERIC column arrive as null."
    fix = "If the columns can hold them, set decimal.handling.mode=string on the connector."
    if held := [name for name in names if name in facts.held.get("nan", ())]:
        yield facts.found("loss", "nan", f"{cause} The source holds them in {listed(held)}.", f"{fix} {_REPAIR}")
    elif nulls := [name for name in names if None in facts.values(name)]:
        yield facts.found("warning", "nan", f"{cause} Messages hold nulls in {listed(nulls)}.", fix)
    elif names:
        yield facts.found("warning", "nan", cause, fix)


def _intervals(facts: TableFacts) -> Iterator[CheckFinding]:
    declared = [name for name, column in facts.declared.items() if column.declared in ("interval", MICROSECONDS)]
    names = [name for name, column in facts.sent().items() if column.declared == MICROSECONDS]
    names = names or [name for name in declared if any(isinstance(value, int) for value in facts.values(name))]
    if facts.connectors:  # whose settings are newer than any message
        is_exact = facts.connectors[0].settings.get(INTERVAL_MODE, "").strip().lower() == "string"
        names = [] if is_exact else names or declared
    elif not facts.sent() and facts.setting(INTERVAL_MODE) == "numeric":
        names = declared
    if names:
        cause = f"Unless {INTERVAL_MODE} is string, {listed(names)} arrives as microseconds, without its months."
        yield facts.found("loss", "interval", cause, f"Set {INTERVAL_MODE}=string on the connector. {_REPAIR}")


def _unmarked_toast(facts: TableFacts) -> Iterator[CheckFinding]:
    names = [name for name, column in facts.declared.items() if lacks_placeholder(column)]
    if names and not facts.replica_identity_full:
        cause = f"If an update leaves a large value of {listed(names)} unchanged, Debezium sends null in its place."
        if large := facts.held.get("toast"):
            cause += f" The source holds such values in {listed(large)}."
        fix = "Run ALTER TABLE … REPLICA IDENTITY FULL, on each partition if it has any, unless it has that already."
        yield facts.found("loss" if large else "warning", "toast", cause, fix)


def _generated(facts: TableFacts) -> Iterator[CheckFinding]:
    if names := ", ".join(facts.generated):
        cause = f"PostgreSQL sends no changes of generated columns, so the lake leaves out {names}."
        yield facts.found("warning", "generated", cause, "Compute the values in your queries.")


def _nested_arrays(facts: TableFacts) -> Iterator[CheckFinding]:
    if names := facts.held.get("nested-array"):
        cause = f"The source holds arrays of several dimensions in {listed(names)}. Debezium sends only nulls."
        fix = "Change the type to jsonb, or name the column in column.exclude.list."
        yield facts.found("loss", "nested-array", cause, fix)
