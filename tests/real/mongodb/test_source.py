"""The contract of `Source`, against a real replica set."""

import uuid
from contextlib import closing

import pytest
from pymongo import WriteConcern

from lakefeed.config import Table
from lakefeed.connectors import KeyRange, open_sources
from lakefeed.connectors.mongodb.source_block import position_of, second_of
from lakefeed.errors import Unavailable, UsageError
from lakefeed.kafka.connector_settings import RunningConnector
from lakefeed.setup.databases import Database
from tests.mongodb.captured import samples
from tests.servers.mongodb import MongoDB


@pytest.fixture
def database(mongodb):
    return mongodb.client[f"shop{uuid.uuid4().hex[:8]}"]


def source_of(server, database, collection="items", options="", **settings):
    url = server.url(f"{database.name}/{collection}") + options
    [source] = open_sources(Table(name="items", source=[url], **settings))
    return closing(source)


def ids(batches):
    return [id for batch in batches for id in batch["_id"].to_pylist()]


def in_ranges(source, rows):
    found, after = [], None
    while upto := source.boundary(KeyRange(("_id",), after), rows):
        found += ids(source.read(KeyRange(("_id",), after, upto)))
        after = upto
    return found + ids(source.read(KeyRange(("_id",), after)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"collation": {"locale": "en", "numericOrdering": True}},
        {"clusteredIndex": {"key": {"_id": 1}, "unique": True}},
    ],
    ids=["plain", "collation", "clustered"],
)
def test_ranges_and_look_ups_find_each_id_of_any_type_once(mongodb, database, options):
    items = database.create_collection("items", **options)
    given = [id for id in [*samples.IDS, "a9", "a10", "B"] if id != "e\u0301"]  # The collation holds it equal to é.
    items.insert_many({"_id": id} for id in given)
    with source_of(mongodb, database) as source:
        whole = ids(source.read())
        assert len(set(whole)) == len(whole) == len(given) == source.count(1000)
        assert in_ranges(source, 1) == in_ranges(source, 7) == whole
        assert ids(source.look_up(["_id"], [(id,) for id in [*whole[1:], "gone"]])) == whole[1:]
        assert ids(source.look_up(["_id"], [("1",), ("{no id",)])) == ["1"]


def test_a_collection_that_is_replaced_during_a_scan_ends_it(mongodb, database):
    database.items.insert_one({"_id": 1})
    with source_of(mongodb, database) as source:
        position = source.position()
        assert source.resume(position)
        database.items.drop()
        database.items.insert_one({"_id": 2})
        with pytest.raises(Unavailable, match="dropped or replaced"):
            list(source.read())
        assert not source.resume(position)


def test_every_change_after_a_position_lies_above_it_by_either_clock(mongodb, database):
    with source_of(mongodb, database) as source, database.watch() as stream:
        database.items.insert_one({"_id": 1})
        [noted] = source.position().candidates
        database.items.insert_one({"_id": 2})
        before, after = stream.next(), stream.next()
    assert before["clusterTime"].time <= second_of(noted.position) < after["clusterTime"].time
    assert after["wallTime"].replace(microsecond=0) > before["wallTime"]


def test_what_the_connector_withholds_is_not_read(mongodb, database):
    database.items.insert_many(
        [{"_id": 1, "ssn": 1, "cards": [{"pin": 1, "last": 2}, 3]}, {"_id": 2, "hidden": True}, {"_id": 3, "old": 1}]
    )
    settings = {
        "field.exclude.list": f"*.items.ssn, {database.name}.it*.cards.pin, other.items.cards",
        f"snapshot.collection.filter.overrides.{database.name}.items": '{"old": null}',
        "cursor.pipeline": '[{"$match": {"fullDocument.hidden": null}}]',
    }
    with source_of(mongodb, database, debezium=settings) as source, pytest.raises(UsageError, match=r"pipeline\.where"):
        list(source.read())
    with source_of(mongodb, database, debezium=settings | {"cursor.pipeline.where": '{"hidden": null}'}) as source:
        assert [batch["document"].to_pylist() for batch in source.read()] == [['{"_id":1,"cards":[{"last":2},3]}']]
        assert ids(source.look_up(["_id"], [("2",), ("3",)])) == ["3"]
        assert source.definition() and source.withheld == ("document.ssn", "document.cards.pin")
    with (
        source_of(mongodb, database, debezium={"field.renames": "*.*.a:b"}) as source,
        pytest.raises(UsageError, match=r"field\.renames"),
    ):
        source.definition()


def test_views_and_time_series_are_refused_and_match_no_pattern(mongodb, database):
    database.create_collection("items")
    database.create_collection("view", viewOn="items", pipeline=[])
    database.create_collection("series", timeseries={"timeField": "at"})
    for name, cause in (("view", "is a view"), ("series", "is a time series")):
        with source_of(mongodb, database, name) as source, pytest.raises(UsageError, match=cause):
            source.definition()
    with source_of(mongodb, database, "*") as source:
        assert source.name == f"{database.name}.items"


@pytest.mark.parametrize(
    ("login", "options", "cause"),
    [
        ("reader:s3cret%2Fword@", "", "refused the login"),
        ("", "&tsl=true", "Unknown option"),
        ("", "&tlsCAFile=/no/file", "file"),
    ],
)
def test_a_mistake_in_the_url_is_named_without_the_password(mongodb, login, options, cause):
    url = mongodb.url("shop/items").replace("://", f"://{login}") + options
    [source] = open_sources(Table(name="items", source=[url]))
    with closing(source), pytest.raises(UsageError, match=cause) as raised:
        source.definition()
    assert "s3cret" not in str(raised.value) + repr(source.address)


def test_a_server_whose_oplog_lacks_the_lakes_last_change_is_not_the_connectors(mongodb, database):
    with source_of(mongodb, database) as source, database.watch() as stream:
        database.items.insert_one({"_id": 1})
        at = stream.next()["clusterTime"]
        assert source.why_not_captured(position_of(at.time, at.inc), None) is None
        assert "lacks the last change" in source.why_not_captured(position_of(at.time, 999_999), None)


def test_init_takes_only_the_collections_that_the_connector_captures(mongodb, database, tmp_path):
    for name in ("a", "b", "c.d"):
        database.create_collection(name)
    server = Database(mongodb.url(), tmp_path / "lakefeed.yaml", pytest.fail)
    for settings, names in [
        ({"collection.include.list": rf"{database.name}\.[ac].*"}, ["a", "c.d"]),
        (
            {"capture.scope": "database", "capture.target": database.name, "collection.exclude.list": ".*a"},
            ["b", "c.d"],
        ),
        ({"capture.scope": "collection", "capture.target": f"{database.name}.b"}, ["b"]),
    ]:
        assert server.captured(RunningConnector("shop", settings)) == [f"{database.name}.{name}" for name in names]


@pytest.mark.long
def test_a_secondary_serves_only_what_a_majority_has_and_outlives_a_step_down(tmp_path):
    with MongoDB(tmp_path, members=3) as server:
        database = server.client["shop"]
        alone = database.get_collection("items", write_concern=WriteConcern(w=1))
        with source_of(server, database, options="&readPreference=secondary&query_timeout=2") as source:
            for id in range(20):
                alone.insert_one({"_id": id})
                assert source.count(100) == id + 1
            source.position()
            server.step_down()
            assert len(in_ranges(source, 3)) == 20
        primary = server.primary()
        with source_of(server, database, options="&query_timeout=1") as source:
            for member in server.members:
                if member is not primary:
                    member.command("fsync", lock=True)  # It stops replicating, so a write could be rolled back.
            alone.insert_one({"_id": 99})
            try:
                with pytest.raises(Unavailable, match="MaxTimeMSExpired"):
                    list(source.read())
            finally:
                for member in server.members:
                    if member is not primary:
                        member.command("fsyncUnlock")
