"""`snapshot --from` the files of mongodump and mongoexport, which are written here in their documented formats."""

import gzip

import bson
import pytest
from bson import json_util

from lakefeed import clock
from tests.mongodb import captured
from tests.mongodb.captured import samples
from tests.mongodb.streams import START_MS, TOPIC, documents, event, replayed

TAKEN_AT = clock.iso(START_MS + 5000)


@pytest.fixture
def shop(rig):
    """Document 1 was changed before the export, and document 2 after it."""
    rig.table("items", topics=[TOPIC], snapshot="required")
    rig.send([event("u", "1", '{"_id": 1, "n": "early"}', 1), event("u", "2", '{"_id": 2, "n": "late"}', 9)])
    rig.run("ingest", "--drain")
    return rig


def load(rig, path, taken_at=TAKEN_AT, status=0):
    return rig.run("snapshot", "items", "--from", path, "--taken-at", taken_at, status=status)


def canonical(document):
    return json_util.dumps(document, json_options=json_util.CANONICAL_JSON_OPTIONS)


def test_a_dump_gives_the_texts_of_the_stream(rig):
    rig.table("items", topics=["default.shop.values"])
    rig.send(replayed("default", "values"))
    rig.run("ingest", "--drain")
    streamed = documents(rig.live("items", "_id"))
    (rig.folder / "values.bson").write_bytes(b"".join(captured.final_documents("values")))
    load(rig, rig.folder / "values.bson", clock.iso(clock.now_ms()))
    assert documents(rig.live("items", "_id")) == streamed


def test_an_export_gives_the_texts_of_a_dump(shop):
    values = {kind: own for kind, own in samples.VALUES.items() if kind != "deprecated"}  # The driver alters those.
    raw = [*(own.raw for own in samples.documents(values, "v")), *(bson.encode({"_id": id}) for id in samples.IDS)]
    options = bson.CodecOptions(datetime_conversion=bson.DatetimeConversion.DATETIME_MS)
    (shop.folder / "dump").write_bytes(b"".join(raw))
    (shop.folder / "export").write_text("".join(canonical(bson.decode(own, options)) + "\n" for own in raw))
    load(shop, shop.folder / "dump")
    dumped = documents(shop.live("items", "_id"))
    load(shop, shop.folder / "export")
    assert len(dumped) == len(raw) and documents(shop.live("items", "_id")) == dumped


def test_a_dumps_folder_gives_its_own_collection_without_excluded_members(shop):
    shop.table("items", debezium={"field.exclude.list": "shop.items.ssn"})
    for name, text in (("shop/items", "dumped"), ("shop/users", "user"), ("test/items", "test")):
        path = shop.folder / f"dump/{name}.bson.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(b"".join(bson.encode({"_id": id, "ssn": 1, "n": text}) for id in (1, 2))))
        path.with_name(path.name.replace("bson", "metadata.json")).write_bytes(gzip.compress(b"{}"))
    load(shop, shop.folder / "dump")
    assert documents(shop.live("items", "_id")) == {"1": '{"_id":1,"n":"dumped"}', "2": '{"_id":2,"n":"late"}'}


def test_an_export_is_masked_by_path(rig):
    rig.table("items", topics=[TOPIC], mask={"drop": ["card.pin"]})
    rig.send([event("c", "1", '{"_id": 1, "card": {"pin": 1}}', 1)])
    rig.run("ingest", "--drain")
    (rig.folder / "dump").write_bytes(bson.encode({"_id": 2, "card": {"pin": 2, "n": 3}}))
    load(rig, rig.folder / "dump")
    assert documents(rig.live("items", "_id")) == {"2": '{"_id":2,"card":{"n":3}}'}


def test_an_export_in_doubt_is_refused(shop):
    one = bson.encode({"_id": "a"})
    for content, cause in [
        (b'{"_id":"a"}\n{"_id":"b","n":1}\n', "line 2: relaxed Extended JSON"),
        (b'[{"_id":"a"}]', "--jsonArray"),
        (b'{"n":"a"}', "with an `_id`"),
        (b"_id,n\na,b\n", "--type=csv"),
        (one + one[:-3], "document 2: it is cut short"),
        (one + one, "is also at"),
        (b"\x6d\xe2\x99\x81" + one, "--archive"),
        (b"", "is empty"),
    ]:
        (shop.folder / "export").write_bytes(content)
        assert cause in load(shop, shop.folder / "export", status=1).err
