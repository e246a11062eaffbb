"""Marks the updates that may hold made-up values, because the database logged only the columns that they changed.

Oracle does that without supplemental logging of all columns. Debezium then fills the other columns of both the old and
the new row with null, the default, or the emptiest value of the type. Such an update looks like one that left those
values alone, and only the key's earlier row tells the two apart. So the update is `partial`, which keeps that row from
being folded away, and it gets a last member that lists the columns. The merge stops if one differs from that row.

SQL Server never logs a computed column. Where nothing declares the table, the same list shows such a column.
"""

import re
from contextlib import suppress

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.debezium.decoding.shapes import Shape
from lakefeed.debezium.formats.framing import Unusable, members
from lakefeed.debezium.schemas import Schema
from lakefeed.model.types import Column

UNLOGGED = "__lakefeed_may_be_unlogged"  # the member, whose text joins the `list_entry` of each column
# Under a table's `debezium`, "all" vouches that every column is logged, which spares new updates the mark.
LOGGING_SETTING = "supplemental.logging"

# JSON for nothing, zero in any notation, the epoch, and an empty interval.
_BLANK = re.compile(
    rb'null|false|[0.]+|"[0.]*"|"A+=*"|"1970-01-01T00:00[0:.Z+]*"|"P0Y0M0DT0H0M0S"|\{"scale": ?\d+, ?"value": ?"AA=="\}'
)
_LONGEST_BLANK = 48


class _Images(msgspec.Struct, gc=False):
    before: dict[str, msgspec.Raw] | None = None
    after: dict[str, msgspec.Raw] = {}


_IMAGES = msgspec.json.Decoder(_Images)


def list_entry(field: str) -> str:
    return f'"{field}"'


def with_unlogged_listed(
    events: pa.Table, shapes: dict[int, Shape], envelopes: pa.ChunkedArray, *, only_computed: bool = False
) -> pa.Table:
    """`shapes` are those to look at, by their numbers. The events' `record` indexes `envelopes`."""
    is_update, numbers = pc.equal(events["op"], "u").to_numpy(), events["shape"].to_numpy()
    endings: list[str | None] = [None] * len(events)
    for number, shape in shapes.items():
        if shape.schema is None:
            continue
        finder, rows = _Finder(shape.schema), np.flatnonzero(is_update & (numbers == number))
        if only_computed and len(rows):
            is_change = is_update | pc.equal(events["op"], "c").to_numpy()
            finder.keep_to_computed(events["json_record"].filter(is_change & (numbers == number)))
        if finder.suspects == set():
            continue
        for at, envelope in zip(rows.tolist(), envelopes.take(events["record"].take(rows)).to_pylist(), strict=True):
            with suppress(msgspec.DecodeError):  # a bare NaN, which Debezium's converters do not write
                endings[at] = finder.ending(_IMAGES.decode(envelope))
    if not any(endings):
        return events
    ending = pa.array(endings, pa.string())
    marked = pc.binary_join_element_wise(pc.utf8_slice_codeunits(events["json_record"], 0, -1), ending, "")
    columns = {
        "json_record": pc.coalesce(marked, events["json_record"]),
        "partial": pc.or_(events["partial"], ending.is_valid()),
    }
    return pa.table({name: columns.get(name, events[name]) for name in events.column_names})


class _Finder:
    """For the updates of one schema."""

    def __init__(self, schema: Schema) -> None:
        self._key, self._columns = schema.key, schema.columns
        self.suspects: set[str] | None = None  # the only columns to list, if not all
        self._defaults = {column.name: column.default.encode() for column in schema.columns if column.default}
        self._endings: dict[tuple[str, ...], str] = {}

    def keep_to_computed(self, changes: pa.ChunkedArray) -> None:
        """A computed column is null in every change, or blank if it is NOT NULL."""
        suspects = [column for column in self._columns if column.name not in self._key]
        for change in changes:
            with suppress(Unusable):
                row = members(change.as_py().encode())
                suspects = [own for own in suspects if self._has_no_value(own, row.get(own.name))]
            if not suspects:
                break
        self.suspects = {column.name for column in suspects}

    def _has_no_value(self, column: Column, value: msgspec.Raw | None) -> bool:
        if value is None or column.default is not None:  # A computed column has no default.
            return False
        return bytes(value) == b"null" if column.nullable else self._is_blank(column.name, value)

    def ending(self, images: _Images) -> str | None:
        """What takes the place of the row's last bracket, if it has such columns."""
        before, after = images.before, images.after
        if self.suspects is not None:
            names = [name for name in after if name in self.suspects and before and before.get(name) == after[name]]
        elif before is None:  # A flattened record has only this sign: such a database has no empty text.
            names = [name for name, value in after.items() if bytes(value) == b'""']
        else:
            names = [name for name, value in after.items() if before.get(name) == value and self._is_blank(name, value)]
        if not all(name in names for name in self._key):  # A key is logged whole, or not at all.
            names = [name for name in names if name not in self._key]
        if not names:
            return None
        if (listed := tuple(names)) not in self._endings:
            self._endings[listed] = f',"{UNLOGGED}":{msgspec.json.encode("".join(map(list_entry, names))).decode()}}}'
        return self._endings[listed]

    def _is_blank(self, name: str, value: msgspec.Raw) -> bool:
        text = bytes(value)
        return text == self._defaults.get(name) or (len(text) <= _LONGEST_BLANK and bool(_BLANK.fullmatch(text)))
