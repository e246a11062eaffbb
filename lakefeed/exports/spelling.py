"""Types kept as text, which a database's client spells in one way and Debezium in another."""

import json
import re
import struct
from collections.abc import Callable
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.model.types import Column

_SHAPE = re.compile(r"geo(metry|graphy).*|(multi)?(point|linestring|polygon)")
_INTERVAL = re.compile(
    rb"(?:([-+]?\d+) years? ?)?(?:([-+]?\d+) mons? ?)?(?:([-+]?\d+) days? ?)?(?:([-+]?)(\d+):(\d\d):([\d.]+))?"
)
_PAIR = re.compile(r'(?s)"((?:[^"\\]|\\.)*+)"=>(?:NULL|"((?:[^"\\]|\\.)*+)")(?:, |\Z)')
_HAS_SRID = 0x20


def as_streamed(cells: pa.Array, column: Column, dialect: str | None) -> pa.Array:
    if column.declared == "json" and dialect == "mysql":
        return pc.replace_substring_regex(cells, r'("(?:[^"\\]|\\.)*")| ', r"\1")
    respell = _geometry if _SHAPE.fullmatch(column.declared) else _RESPELLINGS.get(column.declared)
    if (
        respell is None
        or column.type.element.kind != "text"
        or (dialect == "postgres" and column.declared == "polygon")
    ):
        return cells
    return pa.array([None if cell is None else respell(cell).encode() for cell in cells.to_pylist()], pa.binary())


def _geometry(cell: bytes) -> str:
    """As [SRID=n;]hex."""
    if cell.startswith(b"0x") or b"\0" in cell:  # MySQL: four bytes of SRID, then WKB
        data = bytes.fromhex(cell[2:].decode()) if cell.startswith(b"0x") else cell
        srid, wkb = int.from_bytes(data[:4], "little"), data[4:]
    elif cell.startswith(b"("):  # PostgreSQL's own point
        x, y = map(float, cell.strip(b"()").split(b","))
        srid, wkb = 0, struct.pack("<BIdd", 1, 1, x, y)
    elif cell.startswith(b"SRID="):
        return cell.decode()
    else:  # PostGIS
        wkb = bytes.fromhex(cell.decode())
        srid = int.from_bytes(wkb[5:9], "little") if len(wkb) > 8 and wkb[4] & _HAS_SRID else 0
    return f"SRID={srid};" * bool(srid) + wkb.hex()


def _interval(cell: bytes) -> str:
    if cell.startswith(b"P") and b"DT" in cell:
        return cell.decode()
    if not cell or not (match := _INTERVAL.fullmatch(cell)):
        raise ValueError("not in IntervalStyle postgres")
    years, months, days, sign, hours, minutes, seconds = match.groups(b"0")
    factor = -1 if sign == b"-" else 1
    rest = f"{factor * float(seconds) + 0.0:.6f}".rstrip("0").rstrip(".")
    return f"P{int(years)}Y{int(months)}M{int(days)}DT{factor * int(hours)}H{factor * int(minutes)}M{rest}S"


def _zoned_time(cell: bytes) -> str:
    moment = datetime.fromisoformat("2000-01-02 " + cell.decode())
    if moment.tzinfo is None:
        raise ValueError("no offset")
    return f"{moment.astimezone(UTC):%H:%M:%S.%f}".rstrip("0").rstrip(".") + "Z"


def _hstore(cell: bytes) -> str:
    text, position, pairs = cell.decode(), 0, {}
    while not text.startswith("{") and position < len(text):
        if not (match := _PAIR.match(text, position)):
            raise ValueError("not an hstore")
        key, value = (part and re.sub(r"(?s)\\(.)", r"\1", part) for part in match.groups())
        pairs[key], position = value, match.end()
    return json.dumps(json.loads(text) if text.startswith("{") else pairs, ensure_ascii=False, separators=(",", ":"))


_RESPELLINGS: dict[str, Callable[[bytes], str]] = {"interval": _interval, "timetz": _zoned_time, "hstore": _hstore}
