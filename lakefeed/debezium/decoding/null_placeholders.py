"""Turns a placeholder back into null, for a connector that sends one only where the new row has null.

Such a connector looks the column up in a mask of the changed columns, and takes an unchanged null for a missing value.
If that look-up is right, the key's earlier row has the null too, and the placeholder is left for the merge to fill.
Debezium 3.6 reads a mask of several bytes from the wrong end, so it may also mark a value that was set to null.
"""

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.debezium.formats.framing import members
from lakefeed.debezium.placeholders import COLUMNS_IN_MASK_BYTE, Placeholder
from lakefeed.model.arrays import Flags
from lakefeed.model.types import Column, Type

_NULL = msgspec.Raw(b"null")


def with_nulls_restored(
    events: pa.Table, wanted: Flags, envelopes: pa.ChunkedArray, placeholder: Placeholder
) -> pa.Table:
    """`wanted` marks the events of such connectors. Their `record` indexes `envelopes`."""
    suspects = wanted & np.asarray(events["partial"])
    if not suspects.any():
        return events
    marks = {msgspec.json.encode(text) for text in placeholder.spellings(Column("", Type("binary")))}
    own = events.select(["op", "json_record", "record"]).filter(suspects)
    rows, partial = [], np.array(events["partial"])
    for at, event, envelope in zip(
        np.flatnonzero(suspects), own.to_pylist(), envelopes.take(own["record"]).to_pylist(), strict=True
    ):
        row, before = members(event["json_record"].encode()), bytes(members(envelope).get("before", b""))
        marked = {name for name, value in row.items() if bytes(value) in marks}
        if before.startswith(b"{"):  # The old row has a large value only if the update changed it.
            nulls = marked - {name for name, value in members(before).items() if bytes(value) in (*marks, b"null")}
        else:  # The create of a key update has no earlier row, and a flattened record has only the mask's word.
            nulls = marked if event["op"] == "c" or len(row) > COLUMNS_IN_MASK_BYTE else set()
        rows.append(msgspec.json.encode(row | dict.fromkeys(nulls, _NULL)).decode() if nulls else event["json_record"])
        partial[at] = not nulls or nulls != marked
    texts = events["json_record"].combine_chunks()
    changed = {"json_record": pc.replace_with_mask(texts, suspects, pa.array(rows, texts.type)), "partial": partial}
    return pa.table({name: changed.get(name, events[name]) for name in events.column_names})
