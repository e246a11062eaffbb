"""Plans read the lake's copy of the definition in `source`, and wait where that copy is too old for the rows."""

import dataclasses
from datetime import date
from decimal import Decimal

import msgspec
import pytest
from msgspec.structs import replace

from lakefeed import clock
from lakefeed.connectors import connector_for
from lakefeed.errors import Conflict, NotReady, TableStopped
from lakefeed.lake import paths
from lakefeed.lake.definitions import StoredDefinitions
from lakefeed.merge.job import Merger
from lakefeed.model.types import Definition
from lakefeed.table.schema.copy_age import known_rows
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.source_copy import read_copy, store_copy
from tests.support.direct import Direct
from tests.support.events import Stream
from tests.table.schema.support import Database, column, lake_with, postgres_column

OLD_SCALE, NEW_SCALE = postgres_column("x", "numeric(6,2)"), postgres_column("x", "numeric(12,4)")
IN_OLD_SCALE, IN_NEW_SCALE, PRICE = "BNI=", "AeII", Decimal("12.34")


def stream(field, schemas=True):
    return Stream(dialect="postgres", schemas=schemas, columns={"id": "int32", "x": field})


def numbered(number):
    return replace(postgres_column("x", "int"), number=(1, number))


def waits(lake, reason):
    for read in (lake.live, lake.merge):
        with pytest.raises(NotReady, match=f"{reason}.*ingest --drain"):
            read()


@pytest.mark.parametrize("schemas", [False, True])
def test_new_rows_that_can_hide_no_change_are_read_while_the_source_is_down(tmp_path, schemas):
    items, database = stream("string", schemas), Database(postgres_column("x", "text"))
    (lake := lake_with(tmp_path, database=database)).ingest([items.insert(id=1, x="a")])
    database.is_up = False
    lake.ingest([items.insert(id=2, x="b"), items.delete(id=1)])
    assert column(lake, "x") == {2: "b"}


def test_rows_that_do_not_show_their_scale_wait_for_a_copy_from_after_them(tmp_path):
    items, database = stream("bytes", schemas=False), Database(OLD_SCALE)
    (lake := lake_with(tmp_path, database=database)).ingest([items.insert(id=1, x=IN_OLD_SCALE)])
    database.is_up = False
    assert column(lake, "x") == {1: PRICE}
    database.columns = [NEW_SCALE]
    lake.ingest([items.insert(id=2, x=IN_NEW_SCALE)])
    waits(lake, "scale or unit of 'x'")
    database.is_up = True
    lake.copy_definition()
    with pytest.raises(TableStopped, match="which scale or unit"):
        lake.merge()
    assert column(lake_with(tmp_path, database=database, types={"x": "decimal(12,4)"}), "x") == {1: PRICE, 2: PRICE}


def test_ddl_can_take_the_place_of_a_source_that_is_gone(tmp_path):
    items, database = stream("bytes", schemas=False), Database(OLD_SCALE)
    (lake := lake_with(tmp_path, database=database)).ingest([items.insert(id=1, x=IN_OLD_SCALE)])
    database.is_up = False
    lake.ingest([items.insert(id=2, x=IN_OLD_SCALE)])
    waits(lake, "scale or unit")
    assert column(lake_with(tmp_path, "x numeric(6,2)"), "x") == {1: PRICE, 2: PRICE}


def test_a_day_that_ended_before_the_copy_is_merged_while_later_rows_wait(tmp_path):
    items, database = stream("bytes", schemas=False), Database(OLD_SCALE)
    lake = lake_with(tmp_path, database=database, assume_complete_after="0s")
    lake.ingest([items.insert(id=1, x=IN_OLD_SCALE)])
    database.is_up, items.now = False, clock.now_ms()
    lake.ingest([items.insert(id=2, x=IN_OLD_SCALE)])
    assert Merger(lake.config, lake.store).merge(lake.table, date(2026, 3, 1)).runs[-1].rows == 1
    waits(lake, "scale or unit")


def test_a_column_that_is_dropped_and_added_again_does_not_take_the_old_ones_value(tmp_path):
    items, database = stream("int32"), Database(numbered(2))
    database.added = {"x": "null"}
    (lake := lake_with(tmp_path, database=database)).ingest([items.insert(id=1, x=1)])
    database.is_up, database.columns, database.added = False, [numbered(3)], {"x": "9"}
    del items.columns["x"]
    without = items.insert(id=2)
    items.columns["x"] = "int32"
    lake.ingest([without, items.insert(id=3, x=3)])
    waits(lake, "show a schema change")
    database.is_up = True
    lake.copy_definition()
    assert column(lake, "x") == {1: 9, 2: 9, 3: 3}


def test_a_column_that_is_newer_than_the_copy_is_not_taken_for_a_dropped_one(tmp_path):
    lake = lake_with(tmp_path, database=(database := Database()))
    lake.copy_definition()
    database.is_up = False
    lake.ingest([stream("string", schemas=False).insert(id=1, x="a")])
    waits(lake, "show a schema change")


@pytest.mark.parametrize("change", ["scale", "replacement"])
def test_a_change_that_is_seen_ahead_of_ingest_reaches_the_older_rows_still_in_kafka(tmp_path, change):
    if change == "scale":
        items, before, after, value = stream("bytes", schemas=False), OLD_SCALE, NEW_SCALE, IN_OLD_SCALE
    else:
        items, before, after, value = stream("int32"), numbered(2), numbered(3), 1
    lake = lake_with(tmp_path, database=(database := Database(before)), resnapshot="auto")
    lake.ingest([items.insert(id=1, x=value)])
    in_kafka = items.snapshot([{"id": 2, "x": value}, {"id": 3, "x": value}])
    database.columns = [after]
    lake.copy_definition()
    lake.ingest(in_kafka)
    with pytest.raises(TableStopped, match=r"which scale|was replaced"):
        lake.merge()

    items.now = clock.now_ms() + 1000
    lake.ingest(items.snapshot([{"id": id, "x": IN_NEW_SCALE if change == "scale" else 7} for id in (2, 3)]))
    assert column(lake, "x") == dict.fromkeys((2, 3), PRICE if change == "scale" else 7)


def test_a_merge_does_not_publish_under_a_definition_that_changed_since_its_plan(tmp_path):
    lake = lake_with(tmp_path, database=(database := Database(OLD_SCALE)))
    lake.ingest([stream("bytes", schemas=False).insert(id=1, x=IN_OLD_SCALE)])
    planned = Declarations(lake.table, lake.raw)
    assert planned.column("x") == OLD_SCALE
    database.columns = [NEW_SCALE]
    lake.copy_definition()
    with pytest.raises(Conflict):
        planned.record_merge()


def test_a_merge_waits_until_the_catalog_has_been_asked_about_its_rows(tmp_path):
    items, lake = stream("int32"), lake_with(tmp_path, database=Database(numbered(2)))
    lake.ingest([items.insert(id=1, x=1)])
    Direct.ingest(lake, [items.insert(id=2, x=2)])  # as if ingest was killed before it could ask
    assert set(lake.live()) == {1, 2}
    with pytest.raises(NotReady, match="ingest --drain"):
        lake.merge()
    StoredDefinitions(lake.store, lake.table).record_source_outage("It is down.")
    assert column(lake, "x") == {1: 1, 2: 2}


def test_a_table_that_has_just_got_its_source_waits_only_if_it_needs_it(tmp_path):
    database = Database(postgres_column("x", "text"))
    for schemas in (True, False):
        folder = tmp_path / str(schemas)
        lake_with(folder).ingest([stream("string", schemas).insert(id=1, x="a")])
        lake = lake_with(folder, database=database)
        if not schemas:
            waits(lake, "have no schemas.*no copy")
            lake.copy_definition()
        assert column(lake, "x") == {1: "a"}


@pytest.mark.parametrize(
    ("dialect", "declared", "field", "sent", "value"),
    [
        ("mysql", "bigint unsigned", "int64", -1, 2**64 - 1),
        ("postgres", "numeric(6,2)", "double", 12.34, PRICE),
        ("postgres", "inet", "bytes", "MS4yLjMuNA==", "1.2.3.4"),
    ],
)
def test_a_type_that_the_schema_does_not_settle_waits_for_the_first_copy(
    tmp_path, dialect, declared, field, sent, value
):
    database = Database(connector_for(dialect).ddl.column("x", declared))
    database.is_up = False
    lake = lake_with(tmp_path, database=database, source=f"{dialect}://127.0.0.1/shop/items")
    lake.ingest([Stream(dialect=dialect, columns={"id": "int32", "x": field}).insert(id=1, x=sent)])
    waits(lake, "type of 'x'.*no copy")
    database.is_up = True
    lake.copy_definition()
    assert column(lake, "x") == {1: value}


@pytest.mark.parametrize("stored_last", ["ingest", "verify"])
def test_a_later_copy_by_a_process_that_saw_fewer_rows_does_not_make_the_table_wait(tmp_path, stored_last):
    items, database = stream("bytes", schemas=False), Database(OLD_SCALE)
    lake = lake_with(tmp_path, database=database)
    Direct.ingest(lake, [items.insert(id=1, x=IN_OLD_SCALE)])
    by_verify = read_copy(lake.table, known_rows(lake.raw), database.ask)
    Direct.ingest(lake, [items.insert(id=2, x=IN_OLD_SCALE)])
    by_ingest = read_copy(lake.table, known_rows(lake.raw), database.ask)
    by_ingest = dataclasses.replace(by_ingest, read_ms=by_verify.read_ms - 1)
    for copy in (by_verify, by_ingest) if stored_last == "ingest" else (by_ingest, by_verify):
        store_copy(lake.store, lake.table, copy)
    assert column(lake, "x") == {1: PRICE, 2: PRICE}


def test_the_copy_of_format_1_serves_its_merged_rows_and_shows_a_later_change(tmp_path):
    items, database = stream("bytes", schemas=False), Database(OLD_SCALE)
    (lake := lake_with(tmp_path, database=database)).ingest([items.insert(id=1, x=IN_OLD_SCALE)])
    lake.merge()
    path = paths.source_definition("items")
    assert msgspec.json.decode(lake.store.read(path), type=tuple[Definition, str]) == database.ask(None)[:2]
    lake.store.write_document(path, database.ask(None)[:2])
    lake.store.delete([paths.declarations("items")])
    assert lake.live() == {1: {"id": 1, "x": PRICE}}

    database.columns = [NEW_SCALE]
    lake.copy_definition()
    lake.ingest([items.insert(id=2, x=IN_NEW_SCALE)])
    with pytest.raises(TableStopped, match="which scale or unit"):
        lake.merge()
