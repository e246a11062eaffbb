"""Remembers which fields have had a value, for the databases whose log may leave values out."""

import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.connectors import connector_for
from lakefeed.debezium.decoding.unlogged_columns import listed_fields
from lakefeed.debezium.formats.framing import Unusable, members
from lakefeed.debezium.schemas import Schema
from lakefeed.lake.raw_state import Shard

_SEARCHED_ROWS = 32  # at a time
_NO_VALUE = (b"null", b'""')


def note_filled_fields(shard: Shard, schema: Schema, events: pa.Table) -> None:
    """Notes the fields that have a value where the connector might have sent none."""
    if connector_for(shard.dialect).source_block.blanks_computed_columns:
        ops = ["c", "u"]
        fields = [own.name for own in schema.columns if own.nullable and own.type.kind in ("text", "binary")]
    else:
        ops, fields = ["c", "r"], list(schema.names)
        listed = listed_fields(events["json_record"].filter(events["partial"]))
        shard.listed_fields = sorted({*shard.listed_fields, *listed})
    if not (unseen := set(fields).difference(shard.filled_fields)):
        return
    rows = events["json_record"].filter(pc.is_in(events["op"], pa.array(ops)))
    while unseen and len(rows):
        has_value = rf'"({"|".join(map(re.escape, sorted(unseen)))})":\s*([^n"\s]|"[^"])'
        rows = rows.filter(pc.match_substring_regex(rows, has_value))
        for row in rows[:_SEARCHED_ROWS].to_pylist():
            with suppress(Unusable):  # a bare NaN
                unseen -= {name for name, value in members(row.encode()).items() if bytes(value) not in _NO_VALUE}
        rows = rows[_SEARCHED_ROWS:]
    shard.filled_fields = sorted({*shard.filled_fields, *fields} - unseen)
