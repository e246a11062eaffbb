"""MongoDB's events, from captures of the real connector and from made-up records, to the rows of a table."""

import json
import math

import bson
import pytest
from bson import json_util
from bson.codec_options import CodecOptions, DatetimeConversion

from lakefeed.connectors.mongodb.documents import document_text, id_text, id_value, parse
from lakefeed.connectors.mongodb.events import BAD_DOCUMENT, BAD_KEY, UNCLEAR_KEY
from lakefeed.debezium.connectors import NAME_HEADER
from lakefeed.errors import TableStopped
from lakefeed.remedies import ReadRowsInDoubt
from tests.mongodb import captured
from tests.mongodb.streams import START_MS, TOPIC, compact, documents, event, replayed
from tests.support.direct import Direct
from tests.support.rig import Record

AS_MILLISECONDS = DatetimeConversion.DATETIME_MS
CANONICAL = json_util.CANONICAL_JSON_OPTIONS.with_options(datetime_conversion=AS_MILLISECONDS)
wide = pytest.mark.wide


def in_mongodb(collection):
    """By `_id`, as pymongo spells the server's own bytes in canonical Extended JSON."""
    options = CodecOptions(datetime_conversion=AS_MILLISECONDS)
    texts = (
        json_util.dumps(bson.decode(raw, options), json_options=CANONICAL)
        for raw in captured.final_documents(collection)
    )
    return {id_text(parse(text)["_id"]): document_text(text) for text in texts}


def merged(tmp_path, *batches, **table):
    lake = Direct(tmp_path, table)
    for batch in batches:
        assert lake.ingest(batch) == []
    lake.merge()
    return documents(lake.merged("_id"))


def flat(key, row, second=0, headers=()):
    return Record(TOPIC, compact(key), row and compact(row), 0, START_MS + 1000 * second, headers)


@pytest.mark.parametrize(
    "stream",
    ["default", "post_image"]
    + [pytest.param(own, marks=wide) for own in ("pre_image_lookup", "both_images", "repeats_lookup", "incremental")],
)
def test_each_operation_ends_on_the_documents_of_the_collection(tmp_path, stream):
    assert merged(tmp_path, replayed(stream, "orders")) == in_mongodb("orders")


def test_no_value_is_altered(tmp_path):
    lake, expected = merged(tmp_path, replayed("default", "values")), in_mongodb("values")
    assert lake.keys() == expected.keys()
    # pymongo reads undefined as null, and a symbol as a string.
    differing = {id.split(" ", 1)[1] for id in expected if lake[id] != expected[id]}
    assert differing == {"deprecated 0", "deprecated 1"}
    assert lake["insert deprecated 1"] == '{"_id":"insert deprecated 1","v":{"symbol":{"$symbol":"s"}}}'
    assert lake["insert nan 0"] == '{"_id":"insert nan 0","v":{"$numberDouble":"NaN"}}'
    assert math.copysign(1, json.loads(lake["insert double 1"])["v"]) == -1


@pytest.mark.parametrize("collection", ["ids_streamed", "ids_equal", pytest.param("ids", marks=wide)])
def test_every_type_of_id_makes_one_row(tmp_path, collection):
    lake = merged(tmp_path, replayed("post_image", collection))
    assert lake == in_mongodb(collection) and len(lake) == len(captured.final_documents(collection))
    assert [id_text(id_value(id)) for id in lake] == list(lake)


@pytest.mark.parametrize("stream", ["post_image", "flat"])
def test_a_tombstone_alone_deletes_every_type_of_id(tmp_path, stream):
    records = replayed(stream, "ids_deleted", headers=False)
    lake = Direct(tmp_path)
    lake.ingest([own for own in records if own.value and b'"op":"d"' not in own.value])
    assert len(lake.live("_id")) > 40
    assert lake.ingest([own for own in records if not own.value]) == []
    assert lake.live("_id") == {}


def test_usual_ids_are_plain():
    ids = [{"$oid": "0123456789abcdef01234567"}, 7, {"$numberLong": "7"}, "a b", "7", "0123456789abcdef01234567"]
    texts = ["0123456789abcdef01234567", "7", "7", "a b", '"7"', '"0123456789abcdef01234567"']
    assert list(map(id_text, ids)) == texts


def test_each_serialization_mode_gives_the_same_text():
    legacy = '{"n": 1,"x": 1.0E7,"at": {"$date": 1500},"b": {"$binary": "AA==","$type": "8A"},"i": -Infinity}'
    common = '"b": {"$binary": {"base64": "AA==","subType": "8a"}},"i": {"$numberDouble": "-Infinity"}}'
    relaxed = '{"n": 1,"x": 1.0E7,"at": {"$date": "1970-01-01T00:00:01.5Z"},' + common
    extended = '{"n": {"$numberInt": "1"},"x": {"$numberDouble": "1.0E7"},"at": {"$date": {"$numberLong": "1500"}},'
    assert document_text(relaxed) == document_text(extended + common) == document_text(legacy)


@pytest.mark.parametrize(
    ("stream", "collection"),
    [
        ("changes_only", "orders"),
        ("post_image", "no_images"),
        ("flat_changes_only", "orders"),
        pytest.param("pre_image", "orders", marks=wide),
        pytest.param("flat_rewrite", "no_images", marks=wide),
    ],
)
def test_an_update_without_its_document_stops_the_table(tmp_path, stream, collection):
    with pytest.raises(TableStopped, match=r"without its row.*update\.type=post_image") as stop:
        merged(tmp_path, replayed(stream, collection))
    assert stop.value.remedy == ReadRowsInDoubt()


def test_a_lookup_that_finds_nothing_waits_for_the_delete(tmp_path):
    lake = Direct(tmp_path, {"mode": "history"})
    lake.ingest([event("c", "1", '{"_id": 1}', 0), event("c", "2", '{"_id": 2}', 1)])
    lake.merge()
    lake.ingest([event("u", "1", None, 2)])
    with pytest.raises(TableStopped, match="without its row"):
        lake.merge()
    lake.ingest([event("d", "1", None, 3)])
    lake.merge()
    assert list(lake.merged("_id")) == ["2"]
    versions = lake.query("SELECT document, _unknown FROM history.items WHERE _id = '1' ORDER BY _valid_from")
    assert [tuple(row.values()) for row in versions.to_pylist()] == [('{"_id":1}', None), (None, "document")]


def test_a_live_table_waits_for_the_delete_too(rig):
    rig.table("items", topics=[TOPIC], live=True)
    rig.send([event("c", "1", '{"_id": 1}', 0), event("c", "2", '{"_id": 2}', 1)])
    rig.run("ingest", "--drain")
    rig.send([event("u", "1", None, 2)])
    assert "without its row" in rig.run("ingest", "--drain", status=None).err
    assert sorted(rig.delta("live", "items")["document"].to_pylist()) == ['{"_id":1}', '{"_id":2}']
    rig.send([event("d", "1", None, 3)])
    rig.run("ingest", "--drain")
    assert rig.delta("live", "items")["_id"].to_pylist() == ["2"]


@pytest.mark.parametrize("headers", [True, pytest.param(False, marks=wide)])
@pytest.mark.parametrize("stream", ["flat", "flat_rewrite_schemaless", pytest.param("flat_rewrite", marks=wide)])
def test_flattened_documents_lack_only_the_types_that_their_records_lack(tmp_path, stream, headers):
    lost = ["$oid", "$numberDecimal"] + (["$numberLong", "$date"] if "schemaless" in stream else [])

    def as_flattened(members):
        name = next(iter(members), None)
        return members if name not in lost else int(members[name]) if name == "$numberLong" else members[name]

    expected = {id: compact(json.loads(text, object_hook=as_flattened)) for id, text in in_mongodb("orders").items()}
    lake = merged(tmp_path, replayed(stream, "orders", headers=headers))
    assert {id: compact(json.loads(text)) for id, text in lake.items()} == expected


def test_arrays_encoded_as_documents_are_restored_if_the_config_says_so(tmp_path):
    row = {"_id": 1, "op": "x", "after": {"_0": {"_0": 5}, "_1": "a"}, "__v": 0, "__lsid": None}
    lake = merged(tmp_path, [flat({"id": 1}, row)], debezium={"transforms.t.array.encoding": "document"})
    assert lake == {"1": '{"_id":1,"op":"x","after":[[5],"a"],"__v":0}'}


def test_a_compound_id_survives_flatten_struct(tmp_path):
    named = [(NAME_HEADER, "mongodb")]
    rows = [flat({"id_a": a, "id_b": 2}, {"_id_a": a, "_id_b": 2, "n": 0}, a, named) for a in (1, 2)]
    assert list(merged(tmp_path, rows, [flat({"id_a": 1, "id_b": 2}, None, 5, named)])) == ['{"a":2,"b":2}']


def test_unreadable_records_are_dead_letters(tmp_path):
    lake = Direct(tmp_path)
    assert [own.cause for own in lake.ingest([flat({"id": "1"}, None, 0, [(NAME_HEADER, "mongodb")])])] == [UNCLEAR_KEY]
    bad = [
        event("c", "1", text, 1) for text in ('{"_id": ', "[1]", "[" * 100_000, '{"_id": 1e999}', '{"a": "\\ud800"}')
    ]
    dead = lake.ingest([*bad, event("d", "{", None, 2), event("c", "3", '{"_id": 3}', 3)])
    assert [own.cause for own in dead] == [BAD_DOCUMENT] * len(bad) + [BAD_KEY]
    assert list(lake.live("_id")) == ["3"]


def test_the_placeholder_is_an_ordinary_string(tmp_path):
    text = '{"_id":"__debezium_unavailable_value"}'
    lake = merged(tmp_path, [event("u", '"__debezium_unavailable_value"', text, 0)])
    assert list(lake.values()) == [text]


def test_documents_as_deep_and_as_large_as_mongodb_stores_pass(tmp_path):
    deep = '{"_id":1,' + '"a":{' * 200 + '"x":{"$numberDouble":"NaN"}' + "}" * 201
    large = '{"_id":2,"a":"' + "x" * (16 << 20) + '"}'
    assert merged(tmp_path, [event("c", "1", deep, 0), event("c", "2", large, 1)]) == {"1": deep, "2": large}


def test_an_append_table_takes_the_id_from_the_document(tmp_path):
    lake = Direct(tmp_path, {"mode": "append"})
    assert lake.ingest([event("c", str(n), f'{{"_id": {n}}}', n) for n in (1, 2)]) == []
    assert sorted(lake.live("_id")) == ["1", "2"]


def test_names_escaped_for_avro_are_restored(tmp_path):
    row = {"_u005fid": 1, "a": [{"b_u002dc": 2}], "_u005f_u005fdeleted": False}
    records = [flat({"id": 1}, row, 0, [(NAME_HEADER, "mongodb")])]
    lake = merged(tmp_path, records, debezium={"field.name.adjustment.mode": "avro_unicode"})
    assert lake == {"1": '{"_id":1,"a":[{"b-c":2}]}'}


def test_collections_routed_into_one_topic_keep_their_documents_apart(tmp_path):
    def routed(record, collection):
        key = json.loads(record.key) | {"__dbz__physicalTableIdentifier": f"prod.shop.{collection}"}
        value = record.value and record.value.replace(b'"items"', f'"{collection}"'.encode())
        return record._replace(key=compact(key), value=value)

    lake = Direct(tmp_path)
    lake.ingest([routed(event("c", "1", f'{{"_id": 1,"of": "{name}"}}', 0), name) for name in "ab"])
    assert lake.ingest([routed(event("d", "1", None, 5)._replace(value=None), "a")]) == []
    assert documents(lake.live("_id")) == {"1": '{"_id":1,"of":"b"}'}


@wide
def test_a_day_that_ends_on_an_unknown_document_is_not_merged_and_the_next_is(rig):
    hour, other = 3600, '{"_id": 2}'
    rig.table("items", topics=[TOPIC])
    rig.send([event("c", "1", '{"_id": 1}', 0), event("u", "1", None, hour), event("d", "1", None, 13 * hour)])
    rig.send([event("c", "2", other, 14 * hour), event("u", "2", other, 40 * hour)])
    rig.run("ingest", "--drain")
    assert "without its row" in rig.run("merge", "--date", "2026-03-01", status=1).err
    rig.run("merge", "--date", "2026-03-02")
    assert list(rig.merged("items", "_id")) == ["2"]
