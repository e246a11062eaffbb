"""The smallest connector: one for a made-up database called Abacus, with no `source` and no schema-change topic."""

import json

import numpy as np
import pyarrow as pa

from lakefeed.connectors import Connector
from lakefeed.connectors.ddl.dialect import DdlDialect
from lakefeed.debezium.source_block import Positions, SourceBlock, Text
from tests.support.rig import Record


class AbacusSourceBlock(SourceBlock):
    connector_names = ("abacus",)
    dialect = "abacus"
    omits_unchanged_values = False

    bead: Text = None  # the log position, in hex

    @classmethod
    def positions(cls, blocks):
        zeros = np.zeros(len(blocks), np.int64)
        position = pa.array([_from_hex(block.bead) for block in blocks], pa.int64())
        return Positions(position, within=zeros, server=zeros, lsn_only=zeros.astype(bool))


class AbacusDdl(DdlDialect):
    name = "abacus"
    title = "Abacus"
    type_names = {"int32": "tally=int", "text": "label", "date": "day", "decimal": "cash"}


ABACUS = Connector(
    source_block=AbacusSourceBlock,
    ddl=AbacusDdl(),
    has_schemas=False,
    snapshots_partitions_twice=False,
    has_position_per_change=False,
)

TOPIC = "till.shop.sales"
START_MS = 1_772_366_400_000


def change(op, row, bead, sent_after_ms=0):
    """An event without a schema, so that only the connector's DDL can give the columns' types."""
    source = {"connector": "abacus", "name": "till", "db": "shop", "table": "sales", "ts_ms": START_MS + bead}
    source |= {"snapshot": "false", "bead": f"{bead:x}"}
    images = {"before": row, "after": None} if op == "d" else {"before": None, "after": row}
    value = images | {"source": source, "op": op, "ts_ms": START_MS + bead + sent_after_ms}
    return Record(TOPIC, json.dumps({"id": row["id"]}).encode(), json.dumps(value).encode(), 0, value["ts_ms"])


def _from_hex(text):
    try:
        number = int(text, 16)
    except (TypeError, ValueError):
        return None
    return number if number.bit_length() < 64 else None
