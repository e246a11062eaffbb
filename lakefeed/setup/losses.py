"""The ways in which a table's data is lost or changed before it reaches Kafka, with any connector."""

import json
from collections.abc import Iterator

from lakefeed.connectors import connector_for
from lakefeed.connectors.checks import THEN_REPAIR, is_epoch
from lakefeed.connectors.facts import CheckFinding, TableFacts, listed
from lakefeed.debezium.decoding.defaults_for_null import KEEP_NULLS
from lakefeed.model.types import DATE_KINDS, Column
from lakefeed.setup.converters import converter_findings, may_hold_null, setting_that_keeps_nulls

_DIGITS_OF_A_DOUBLE = 15


def losses(facts: TableFacts) -> Iterator[CheckFinding]:
    if not shows_nulls(facts):
        yield from _defaults_for_nulls(facts)
    yield from _dropped_microseconds(facts)
    yield from _doubles(facts)
    yield from converter_findings(facts)
    yield from connector_for(facts.dialect).checks.table_findings(facts)


def _nullable_with_default(facts: TableFacts) -> list[str]:
    columns = facts.sent() or facts.declared
    # Debezium gives a default of now() to the converter as the epoch.
    return [
        name
        for name, column in columns.items()
        if column.nullable
        and (column.default is not None or (column.computed_default and column.type.kind in DATE_KINDS))
    ]


def shows_nulls(facts: TableFacts) -> bool:
    """Whether a message has null in a column with a default, which proves that the converter keeps nulls."""
    return any(None in facts.values(name) for name in _nullable_with_default(facts))


def _defaults_for_nulls(facts: TableFacts) -> Iterator[CheckFinding]:
    names = [name for name in _nullable_with_default(facts) if may_hold_null(facts, name)]
    setting = setting_that_keeps_nulls(facts)
    if not names or not facts.samples or (setting and facts.setting(setting[0]) == setting[1]):
        return
    fix = f"This converter has no setting against that. Use another, or drop the DEFAULT. {THEN_REPAIR}"
    if any(sample.default_stops for sample in facts.samples):
        fix = f"The first DEFAULT stops the table. {KEEP_NULLS}."
    elif setting:
        fix = (
            f"Set {'='.join(setting)} on the connector. {THEN_REPAIR} If it is set already, repeat it under `debezium`."
        )
    yield facts.found(
        "loss" if facts.connectors or any(_default_was_sent(facts, name) for name in names) else "warning",
        "default-for-null",
        f"Unless told otherwise, the converter sends the DEFAULT in place of NULL in {listed(names)}, "
        "and no sampled message holds a null there.",
        fix,
    )


def _default_was_sent(facts: TableFacts, name: str) -> bool:
    column = facts.sent().get(name)
    # Without a schema in the messages, the default's wire form is not known.
    return column is None or any(
        value == json.loads(column.default) if column.default else is_epoch(value) for value in facts.values(name)
    )


def _dropped_microseconds(facts: TableFacts) -> Iterator[CheckFinding]:
    def finer(column: Column | None) -> bool:
        return column is not None and column.type.element.kind in ("datetime", "time") and (column.digits or 0) > 3

    millis = [name for name, column in facts.sent().items() if column.wire == "millis"]
    names = [name for name in millis if finer(facts.in_database(name))]
    if not facts.sent() and facts.setting("time.precision.mode") == "connect":
        names = [name for name, column in facts.declared.items() if finer(column)]
    cause = f"time.precision.mode=connect drops the microseconds of {listed(names)}."
    fix = f"Remove the setting from the connector. {THEN_REPAIR}"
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
        and (column.type.element.precision or 99) > _DIGITS_OF_A_DOUBLE
        if (sent[name].type.element.kind == "double" if name in sent else stated)
    ]
    if names:
        cause = f"decimal.handling.mode=double rounds {listed(names)} to about 15 digits."
        yield facts.found("loss", "double", cause, f"Set it to precise or string. {THEN_REPAIR}")
