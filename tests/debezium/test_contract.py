"""What `RecordDecoder` and `SourceBlock` promise, checked on every implementation."""

import json
import pickle
from typing import ClassVar

import msgspec
import numpy as np
import pytest

from lakefeed.cassandra.events.decoder import CellDecoder
from lakefeed.config import Table
from lakefeed.connectors import connector_for, source_blocks
from lakefeed.debezium.connectors import UnknownConnector
from lakefeed.debezium.decoding.decoder import EnvelopeDecoder
from lakefeed.debezium.source_block import Number, Positions, SourceBlock, whole_numbers
from lakefeed.transforms.mask_decoder import MaskDecoder
from tests.support.corpus import Case
from tests.support.decoding import decoded_by, delivered
from tests.support.events import Stream
from tests.support.rig import Record

MAX_SIZE = 5000


def no_registry(_):
    return None


def row_event(id):
    return Stream(schemas=False).insert(id=id, name="a")


def cell_event(id):
    source = {"connector": "cassandra", "name": "db", "ts_us": 5}
    value = {"op": "i", "ts_ms": 1, "source": source, "after": {"id": {"value": id, "deletion_ts": None, "set": True}}}
    return Record("db.shop.items", json.dumps({"id": id}).encode(), json.dumps(value).encode())


def mask_decoder():
    return MaskDecoder(Table(name="items", mask={"drop": "name"}), no_registry, MAX_SIZE, set(), [], source_blocks())


DECODERS = {
    "envelopes": (lambda: EnvelopeDecoder([], {}, no_registry, MAX_SIZE, source_blocks()), row_event),
    "masked": (mask_decoder, row_event),
    "cells": (lambda: CellDecoder(settings={}, lookup=no_registry, max_size=MAX_SIZE), cell_event),
}
every_decoder = pytest.mark.parametrize(("new_decoder", "event"), DECODERS.values(), ids=DECODERS)


@every_decoder
def test_each_record_is_an_event_or_unusable(new_decoder, event):
    sound = event(0).value
    bad = [b"", b"junk", b"\xff", b"[]", b"{}", b"\0\0\0\0\7", sound[:-1], b"[" * 2000, sound + b" " * MAX_SIZE]
    records = [event(1), *(event(2)._replace(value=value) for value in bad), event(3)]
    events, unusable = decoded_by(new_decoder(), delivered(records))
    assert [(found["record"], found["op"], json.loads(found["row_key"])) for found in events] == [
        (0, "c", {"id": 1}),
        (len(bad) + 1, "c", {"id": 3}),
    ]
    assert sorted(unusable) == list(range(1, len(bad) + 1))


@every_decoder
def test_a_batch_may_have_no_usable_record(new_decoder, event):
    events, unusable = decoded_by(new_decoder(), delivered([event(1)._replace(value=b'{"before":')]))
    assert (events, list(unusable)) == ([], [0])


@every_decoder
def test_preparing_in_another_process_changes_no_result(new_decoder, event):
    def through_pickle(task):
        return lambda: pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(task))()))

    batch, decoder = delivered([event(id) for id in range(20)]), new_decoder()
    assert decoded_by(decoder, decoder.prepare(batch, through_pickle)) == decoded_by(new_decoder(), batch)


every_block = pytest.mark.parametrize("block", source_blocks())


@every_block
def test_an_empty_block_has_no_table_and_no_position(block):
    assert (block().table_name(), block().log_name()) == (None, "")
    assert block.positions([block()]).position.to_pylist() == [None]
    assert {len(column) for column in block.positions([]).columns().values()} == {0}
    assert block.position_members and set(block.position_members) <= set(block.own_members())


@every_block
def test_odd_members_raise_nothing(block):
    odd = [None, "", "x", '"', '["', "12", -1, 1.5, True, 1 << 80]
    blocks = [block(**dict.fromkeys(block.own_members(), value)) for value in odd]
    assert {len(column) for column in block.positions(blocks).columns().values()} == {len(odd)}
    assert all(isinstance(own.log_name(), str) for own in blocks)


@pytest.mark.parametrize("dialect", ["mysql", "postgres"])  # those that the corpus was captured from
def test_captured_positions_grow_and_name_their_table(dialect):
    block = connector_for(dialect).source_block
    records = [record for record in Case(f"{block.dialect}-shop-schemaless").records if record.value]
    own = [record for record in records if record.topic.endswith(".orders") and record.partition == 0]
    blocks = [msgspec.convert(json.loads(record.value)["source"], block) for record in own]
    assert {found.connector for found in blocks} <= set(block.connector_names)
    assert {found.table_name() for found in blocks} == {own[0].topic}
    positions = block.positions([found for found in blocks if found.snapshot == "false"]).position.to_pylist()
    assert positions == sorted(positions) and len(set(positions)) > 10


class LedgerSourceBlock(SourceBlock):
    connector_names: ClassVar = ("ledger",)
    dialect: ClassVar = "ledger"
    position_members: ClassVar = ("entry",)

    entry: Number = None

    @classmethod
    def positions(cls, blocks):
        zeros = np.zeros(len(blocks), np.int64)
        return Positions(whole_numbers([block.entry for block in blocks]), zeros, zeros, zeros.astype(bool))


def test_a_new_connector_needs_only_its_source_block():
    source = {"connector": "ledger", "name": "prod", "db": "shop", "table": "items", "entry": 7}
    envelope = {"before": None, "after": {"id": 1}, "source": source, "op": "c", "ts_ms": 1}
    flattened = {"id": 1} | {f"__{name}": value for name, value in source.items()} | {"__entry": "8"}
    batch = delivered([Record("items", b'{"id":1}', json.dumps(value).encode()) for value in (envelope, flattened)])
    with pytest.raises(UnknownConnector):
        decoded_by(EnvelopeDecoder([], {}, no_registry, MAX_SIZE, source_blocks()), batch)

    events, _ = decoded_by(EnvelopeDecoder([], {}, no_registry, MAX_SIZE, [LedgerSourceBlock]), batch)
    assert [(found["position"], json.loads(found["json_record"])) for found in events] == [
        (7, {"id": 1}),
        (8, {"id": 1}),
    ]
    assert {(found["shape"].origin.name, found["shape"].origin.dialect) for found in events} == {
        ("prod.shop.items", "ledger")
    }
