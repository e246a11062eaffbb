"""Joins what a message's schema says of a column with what the database declares: its type, and how to read it."""

from msgspec.structs import replace

from lakefeed.connectors import Connector, connector_for
from lakefeed.debezium.schemas import UNKNOWN
from lakefeed.model.types import TIME_KINDS, Column, Type, Wire

# What `Column.declared` holds for a column that cannot be read.
UNDECLARED = UNKNOWN + "undeclared"
BINARY_AS_TEXT = UNKNOWN + "binary as text"
IN_DOUBT = UNKNOWN + "scale or unit in doubt"

_BINARY_WIRES: dict[str, Wire] = {"bytes": "base64", "base64": "base64", "base64-url-safe": "base64url", "hex": "plain"}
_TIME_WIRES: dict[str, Wire] = {"connect": "millis", "microseconds": "micros", "nanoseconds": "nanos"}
# The type in a message's schema, and a declared type that is sent as that one.
_SENT_AS = {("int16", "int8"), ("int64", "uint64"), ("double", "float")}


def read_as(
    name: str, sent: Column | None, declared: Column | None, dialect: str | None, settings: dict[str, str]
) -> Column:
    """`sent` is the column in the message's schema, if it has one. `settings` are the connector's.

    A column that cannot be read has a `declared` that starts with UNKNOWN. That matters only if it is published.
    """
    connector = connector_for(dialect)
    if sent:
        column = _refined(sent, declared, settings)
    elif declared:
        wire = _wire(declared, connector, settings)
        scale = (declared.type.element.scale or 0) if wire == "unscaled" else None
        column = replace(declared, name=name, wire=wire, wire_scale=scale, default=None, computed_default=False)
    else:
        return Column(name, Type("text"), declared=UNDECLARED)
    return connector.adjusted_reading(column, declared, settings) if connector.adjusted_reading else column


def with_nanoseconds(column: Column, dialect: str | None, truncated: bool) -> Column:
    """Marks a column whose messages may have digits past the microsecond."""
    is_fine = column.wire == "nanos" or (column.wire in ("plain", "clock") and column.digits not in range(7))
    if column.type.kind not in TIME_KINDS or not is_fine:
        return column
    return replace(column, step_ns=connector_for(dialect).time_step_ns, truncated=truncated)


def _refined(sent: Column, declared: Column | None, settings: dict[str, str]) -> Column:
    """The message's schema says how to read the values. A declaration may give them a narrower or truer type."""
    binary_mode = settings.get("binary.handling.mode", "bytes")
    have = sent.type.element
    is_text = have.kind == "text" and sent.wire == "plain"
    if declared is None or bool(declared.type.item) != bool(sent.type.item):
        return replace(sent, declared=UNDECLARED) if is_text and binary_mode != "bytes" and not declared else sent
    want = declared.type.element
    typed = replace(sent, type=declared.type, declared=declared.declared, digits=declared.digits)
    if is_text and want.kind == "binary":
        if binary_mode == "bytes":
            return replace(sent, declared=BINARY_AS_TEXT)
        return replace(typed, wire=_BINARY_WIRES[binary_mode])
    if (
        (have.kind, want.kind) in _SENT_AS
        or (want.kind == "uint64" and sent.wire == "unscaled")
        or (want.kind in ("decimal", "numeric") and (is_text or have.kind == "double"))
        or (want.kind == "text" and sent.wire == "base64" and declared.declared not in ("text", "varchar", "char"))
    ):
        return typed
    return replace(sent, digits=declared.digits) if have.kind == want.kind else sent


def _wire(column: Column, connector: Connector, settings: dict[str, str]) -> Wire:
    """The form in which the connector writes a declared column's values."""
    type = column.type.element
    time_mode = settings.get("time.precision.mode") or connector.default_time_precision_mode
    if type.kind in ("decimal", "numeric") and settings.get("decimal.handling.mode", "precise") == "precise":
        return "variable" if type.precision is None else "unscaled"
    if type.kind == "uint64" and settings.get("bigint.unsigned.handling.mode") == "precise":
        return "unscaled"
    if type.kind == "binary":
        is_bits = column.declared in ("bit", "varbit")
        return "bits" if is_bits else _BINARY_WIRES[settings.get("binary.handling.mode", "bytes")]
    if type.kind in ("date", "datetime", "time") and time_mode == "isostring":
        return "clock" if type.kind == "time" else "plain"
    if type.kind == "date":
        return "days"
    if type.kind in ("datetime", "time"):
        is_always_micros = type.kind == "time" and time_mode == "adaptive_time_microseconds"
        in_micros = (column.digits or 0) > 3 or column.type.item is not None or is_always_micros
        in_nanos = (column.digits or 0) > 6 and not is_always_micros
        return _TIME_WIRES.get(time_mode, "nanos" if in_nanos else "micros" if in_micros else "millis")
    return "geometry" if column.declared in connector.geometry_types else "plain"
