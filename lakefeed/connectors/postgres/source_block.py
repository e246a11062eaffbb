"""The `source` block of PostgreSQL's events. A position is a log sequence number (LSN)."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakefeed.debezium.source_block import Number, Positions, SourceBlock, null_as_zero, texts, whole_numbers


class PostgresSourceBlock(SourceBlock):
    connector_names: ClassVar[tuple[str, ...]] = ("postgresql",)
    dialect: ClassVar[str | None] = "postgres"
    position_members: ClassVar[tuple[str, ...]] = ("lsn", "sequence")
    omits_unchanged_values: ClassVar[bool] = True

    lsn: Number = None
    sequence: Any = None  # a JSON array within a string: the LSN of the last commit, then the event's own

    def table_name(self) -> str | None:
        # Flattening may add the database and leave out the schema, which is what the name needs.
        return None if self.made_from and not self.schema else super().table_name()

    @classmethod
    def positions(cls, blocks: Sequence[Self]) -> Positions:
        last_commit, in_sequence = _read_sequences(texts([block.sequence for block in blocks]))
        lsn = pc.coalesce(whole_numbers([block.lsn for block in blocks]), in_sequence)
        return Positions(
            # Transactions are sent in the order of their commits, so an event's own LSN may lie before that of an
            # earlier event. The commit that was sent before it does not.
            position=pc.max_element_wise(lsn, last_commit),
            within=np.maximum(null_as_zero(lsn), 0),
            server=np.zeros(len(blocks), np.int64),
            lsn_only=np.asarray(pc.and_(lsn.is_valid(), in_sequence.is_null())),
        )


def _read_sequences(sequences: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The first and the last LSN of texts such as `["24023128","24023200"]`. Before any commit, the first is null."""
    sequences = sequences.fill_null("")
    pieces = pc.split_pattern(sequences, '"')
    edges = pieces.offsets.to_numpy()
    first = pa.array(edges[:-1] + 1, mask=~np.asarray(pc.starts_with(sequences, '["')))
    last = pa.array(edges[1:] - 2, mask=np.diff(edges) < 2)
    return _as_lsns(pieces.values.take(first)), _as_lsns(pieces.values.take(last))


def _as_lsns(digits: pa.Array) -> pa.Array:
    try:
        return digits.cast(pa.int64())
    except pa.ArrowInvalid:
        return whole_numbers(digits.to_pylist())
