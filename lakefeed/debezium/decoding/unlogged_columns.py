"""Marks the updates that may hold made-up values, because the database logged only the columns that they changed.

Oracle does that without supplemental logging of all columns. Debezium then fills the other columns of both the old and
the new row with null, the default, or the emptiest value of the type. Such an update looks like one that left those
values alone, and only the key's earlier row tells the two apart. So the update is `partial`, which keeps that row from
being folded away, and it gets a last member that lists the columns. The merge stops if one differs from that row.
An update that agrees with a whole row earlier in its batch needs neither.

SQL Server never logs a computed column. Where nothing declares the table, the same list shows such a column.
"""

from contextlib import suppress
from functools import lru_cache
from itertools import compress
from operator import and_, contains, eq
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import astuple

from lakefeed.debezium.decoding.shapes import Shape

UNLOGGED = "__lakefeed_may_be_unlogged"  # the member, whose text joins the `list_entry` of each column
# Under a table's `debezium`, "all" vouches that every column is logged, which spares new updates the mark.
LOGGING_SETTING = "supplemental.logging"

WITH_PLACEHOLDER = ""  # listed in place of a field if the row also holds the connector's placeholder

_MEMBER_START = f',"{UNLOGGED}":'


class _Nested(msgspec.Struct, frozen=True):
    """Of the objects that a column may hold, only a decimal of variable scale can be blank."""

    value: str | None = None


_Value = None | bool | int | float | str | _Nested | tuple[float, ...]  # Each can be hashed.
_FRACTIONS = ("", *(f".{'0' * digits}" for digits in range(1, 128)))
# Nothing, zero in any notation, the epoch, and an empty interval.
_BLANKS = frozenset[_Value](
    [None, 0, "", "AA==", "AAA=", "AAAA", _Nested("AA=="), "P0Y0M0DT0H0M0S"]
    + [f"0{fraction}" for fraction in _FRACTIONS]
    + [
        f"1970-01-01T00:00{seconds}{zone}"
        for seconds in ("", *(f":00{fraction}" for fraction in _FRACTIONS[:10]))
        for zone in ("", "Z", "+00:00")
    ]
)


def list_entry(field: str) -> str:
    return f'"{field}"'


def listed_fields(partial_rows: pa.ChunkedArray) -> set[str]:
    """All that any of them lists. One without a list is partial because it holds a placeholder."""
    parts = pc.split_pattern(partial_rows, _MEMBER_START, max_splits=1, reverse=True)
    endings = pc.list_flatten(pc.list_slice(parts, 1))
    lists = (msgspec.json.decode(ending[:-1]) for ending in pc.unique(endings).to_pylist())
    names = {name for entries in lists for name in entries.split('"')[1::2]}
    return names | {WITH_PLACEHOLDER} if len(endings) < len(partial_rows) else names


def with_unlogged_listed(
    events: pa.Table, shapes: dict[int, Shape], envelopes: pa.ChunkedArray, *, only_computed: bool = False
) -> pa.Table:
    """`shapes` are those to look at, by their numbers. The events' `record` indexes `envelopes`."""
    is_update, numbers = pc.equal(events["op"], "u").to_numpy(), events["shape"].to_numpy()
    endings: list[str | None] = [None] * len(events)
    for number, shape in shapes.items():
        if shape.schema is None or not (updates := is_update & (numbers == number)).any():
            continue
        finder = _Finder(shape)
        if only_computed:
            is_change = is_update | pc.equal(events["op"], "c").to_numpy()
            finder.keep_to_computed(events["json_record"].filter(is_change & (numbers == number)))
        if not any(finder.blanks):
            continue
        has_updated_key = pc.is_in(events["row_key"], events["row_key"].filter(updates)).to_numpy()
        rows = np.flatnonzero(has_updated_key & (numbers == number))
        own = events.select(["record", "row_key", "op", "partial"]).take(rows)
        columns = (envelopes.take(own["record"]), own["row_key"], own["op"], own["partial"])
        for at, *event in zip(rows.tolist(), *(column.to_pylist() for column in columns), strict=True):
            endings[at] = finder.ending(*event)
    if not any(endings):
        return events
    ending = pa.array(endings, pa.string())
    marked = pc.binary_join_element_wise(pc.binary_replace_slice(events["json_record"], -1, 1 << 31, ""), ending, "")
    changed = {
        "json_record": pc.coalesce(marked, events["json_record"]),
        "partial": pc.or_(events["partial"], ending.is_valid()),
    }
    return pa.table({name: changed.get(name, events[name]) for name in events.column_names})


@lru_cache(maxsize=64)
def _decoders(names: tuple[str, ...]) -> tuple[msgspec.json.Decoder[Any], msgspec.json.Decoder[Any]]:
    """For a row, and for an envelope's two rows. A field that a row lacks is UNSET, and so is not blank."""
    fields: list[Any] = [
        (f"c{at}", _Value, msgspec.field(default=msgspec.UNSET, name=name)) for at, name in enumerate(names)
    ]
    row: Any = msgspec.defstruct("Row", fields, gc=False)
    images = msgspec.defstruct("Images", [("after", row), ("before", row | None, None)], gc=False)
    return msgspec.json.Decoder(row), msgspec.json.Decoder(images)


class _Finder:
    """For the updates of one shape. It runs no Python code for each column of an update, which would slow ingest."""

    def __init__(self, shape: Shape) -> None:
        assert shape.schema
        self._key, self._columns = shape.schema.key, {column.name: column for column in shape.schema.columns}
        # msgspec takes no such names for a struct's fields.
        self._names = tuple(name for name in shape.schema.names if name.isprintable() and not {*name} & {*'"\\'})
        self._row, self._images = _decoders(self._names)
        self.blanks = list(map(self._blanks_of, self._names))  # for each field, the values that may be made up
        # A flattened record has only this sign: such a database has no empty text, yet a NOT NULL column is given it.
        nullable = {name for name, column in self._columns.items() if column.nullable}
        self._signs = [{""} if shape.origin.flattened and name not in nullable else set() for name in self._names]
        self._endings: dict[tuple[bool, ...], str | None] = {}
        self._whole_rows: dict[str, tuple[_Value, ...]] = {}  # by key, its last row if nothing in that is in doubt

    def _blanks_of(self, name: str) -> frozenset[_Value]:
        with suppress(msgspec.DecodeError):
            if name in self._columns and (default := self._columns[name].default):
                return _BLANKS | {msgspec.json.decode(default, type=_Value)}
        return _BLANKS

    def keep_to_computed(self, changes: pa.ChunkedArray) -> None:
        """A computed column has no default. It is null in every change, or blank if it is NOT NULL."""
        nothing, null = frozenset[_Value](), frozenset[_Value]([None])
        possible = {
            name: null if column.nullable else _BLANKS
            for name, column in self._columns.items()
            if column.default is None and name not in self._key
        }
        self.blanks, self._signs = [possible.get(name, nothing) for name in self._names], [set()] * len(self._names)
        for change in changes:
            with suppress(msgspec.DecodeError):
                values = zip(self.blanks, astuple(self._row.decode(change.as_py())), strict=True)
                self.blanks = [blanks if value in blanks else nothing for blanks, value in values]
            if not any(self.blanks):
                break

    def ending(self, envelope: bytes, key: str, op: str, has_placeholder: bool) -> str | None:
        """What takes the place of an update's last bracket, if it has such columns. Takes the events in order."""
        earlier = self._whole_rows.pop(key, None)
        try:
            images = self._images.decode(envelope)
        except msgspec.DecodeError:  # a delete, or a bare NaN, which Debezium's converters do not write
            return None
        after = astuple(images.after)
        if op != "u":
            flags: tuple[bool, ...] = ()
        elif images.before is None:
            flags = tuple(map(contains, self._signs, after))
        else:
            flags = tuple(map(and_, map(contains, self.blanks, after), map(eq, astuple(images.before), after)))
        if not any(flags) or (earlier and [*compress(earlier, flags)] == [*compress(after, flags)]):
            self._whole_rows[key] = after
            return None
        if (flags := (*flags, has_placeholder)) not in self._endings:
            self._endings[flags] = self._listing(list(compress((*self._names, WITH_PLACEHOLDER), flags)))
        return self._endings[flags]

    def _listing(self, names: list[str]) -> str | None:
        if not all(name in names for name in self._key):  # A key is logged whole, or not at all.
            names = [name for name in names if name not in self._key]
        entries = msgspec.json.encode("".join(map(list_entry, names))).decode()
        return f"{_MEMBER_START}{entries}}}" if names else None
