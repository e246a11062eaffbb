"""What Oracle's connector does to a column's values that neither its type nor a message's schema shows."""

from msgspec.structs import replace

from lakefeed.connectors.oracle.ddl import LOB_TYPES
from lakefeed.errors import TableStopped
from lakefeed.model.digits import MAX_DIGITS
from lakefeed.model.types import Column, Type

LOB_SETTING = "lob.enabled"


def adjusted_reading(column: Column, declared: Column | None, settings: dict[str, str]) -> Column:
    if declared and declared.declared == "number":
        if column.wire == "plain" and column.type.kind in ("text", "double"):
            # Unless `decimal.handling.mode` is precise, whole numbers are sent like any other decimal.
            column = replace(column, type=declared.type, declared=declared.declared)
        elif column.wire == "unscaled" and column.wire_scale == 0:
            column = replace(column, wire_scale=declared.wire_scale or 0)
    if column.wire == "unscaled" and column.type.precision == MAX_DIGITS:
        # NUMBER(*,s) is reported with 38 digits and can hold more, which `types` may publish as numeric.
        column = replace(column, declared="number")
    if declared and declared.declared in LOB_TYPES:
        column = _lob(column, settings.get(LOB_SETTING, "").strip().lower())
    return replace(column, trims_zeros=column.type == Type("numeric"))


def _lob(column: Column, enabled: str) -> Column:
    """Without the setting, an insert comes with an empty LOB, and a later write of a large one is not sent at all."""
    if enabled == "false":
        raise TableStopped(
            f"Column {column.name!r} is a LOB, whose changes the connector does not send with {LOB_SETTING}=false.",
            f"Set {LOB_SETTING}=true on the connector and under the table's `debezium`, and have the connector take a "
            "new snapshot. Or leave the column out with `mask.drop`.",
        )
    return column if enabled == "true" else replace(column, empty_without=f"{LOB_SETTING}=true")
