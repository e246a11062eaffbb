"""Stops a table whose Protobuf messages leave a value open that its definition and settings do not settle."""

from collections.abc import Callable

from lakefeed.debezium.formats.encodings.base import Doubts
from lakefeed.debezium.formats.unsupported import THEN_ANEW
from lakefeed.errors import TableStopped

MARKS_NULLS = ("value.converter.optional.for.nullables", "value.converter.wrapper.for.nullables")

_MARK_NULLS = f"Set {MARKS_NULLS[0]}=true on the connector. {THEN_ANEW}"


def refuse_lost_nulls(doubts: Doubts) -> None:
    if doubts.nulls_are_zeros:
        raise TableStopped("The records are Protobuf in which NULL cannot be told from 0, '' or false.", _MARK_NULLS)


def refuse_doubts(doubts: Doubts, settings: dict[str, str], null_matters: Callable[[str], bool]) -> None:
    """`null_matters` is false for a field that is never NULL, or is not stored."""
    refuse_lost_nulls(doubts)
    is_marked = any(settings.get(name, "").lower() == "true" for name in MARKS_NULLS)
    if not is_marked and (names := sorted(filter(null_matters, doubts.null_or_zero))):
        raise TableStopped(
            f"The records are Protobuf in which NULL cannot be told from 0, '' or false in {', '.join(names)}.",
            f"{_MARK_NULLS} If it is set already, repeat it under `debezium`.",
        )
    if names := sorted(filter(null_matters, doubts.null_or_empty)):
        raise TableStopped(
            f"The records are Protobuf, in which NULL cannot be told from an empty array or map in {', '.join(names)}.",
            "If such a column is never NULL, list it in the table's `never_null`. Otherwise leave it out with "
            "`mask.drop`, or have the connector write Avro or JSON to a new topic.",
        )
    if doubts.in_millis and settings.get("time.precision.mode") != "connect":
        raise TableStopped(
            f"The records are Protobuf with {', '.join(sorted(doubts.in_millis))} in milliseconds.",
            "Repeat the connector's `time.precision.mode: connect` under `debezium`.",
        )
