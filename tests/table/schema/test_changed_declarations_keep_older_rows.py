"""Messages without schemas are never read in the scale or unit of a declaration that came after them."""

from datetime import date, datetime
from decimal import Decimal

import pytest

from lakefeed.errors import TableStopped
from lakefeed.maintain.reset import reset
from lakefeed.merge.job import Merger
from lakefeed.snapshot import load_export
from tests.support.events import Stream, ms
from tests.table.schema.support import column, lake_with

MOMENT = datetime(2023, 11, 14, 22, 13, 20)
# The type before and after, the advised `types`, and how each sends the one value.
CHANGES = {
    "scale": ("decimal(6,2)", "decimal(12,4)", "decimal(12,4)", "BNI=", "AeII", Decimal("12.34")),
    "unit": ("timestamp(3)", "timestamp(6)", "timestamp(6)", 1_700_000_000_000, 1_700_000_000_000_000, MOMENT),
    "date": ("date", "timestamp(3)", "timestamp(3)", 1, 86_400_000, datetime(1970, 1, 2)),
}
OLD, NEW, PRICE = "x decimal(6,2)", "x decimal(12,4)", Decimal("12.34")


@pytest.fixture
def items():
    return Stream(dialect="postgres", schemas=False, columns={"id": "int32", "x": "bytes"})


def stops(lake):
    for read in (lake.live, lake.merge):
        with pytest.raises(TableStopped, match="which scale or unit") as stop:
            read()
    return stop.value.fix


def history(lake):
    return [tuple(row.values()) for row in lake.query("SELECT id, x FROM history.items ORDER BY ALL").to_pylist()]


@pytest.mark.parametrize("mode", ["upsert", "history"])
@pytest.mark.parametrize("change", CHANGES)
def test_types_confirms_a_change_after_the_merged_rows(tmp_path, items, change, mode):
    old, new, advised, sent_before, sent_after, value = CHANGES[change]
    lake = lake_with(tmp_path, f"x {old}", mode=mode)
    lake.ingest([items.insert(id=1, x=sent_before)])
    lake.merge()
    (lake := lake_with(tmp_path, f"x {new}", mode=mode)).ingest([items.insert(id=2, x=sent_after)])
    assert f"types: {{x: '{advised}'}}" in stops(lake)
    assert column(lake_with(tmp_path, f"x {new}", mode=mode, types={"x": advised}), "x") == {1: value, 2: value}

    # The confirmation is kept, so the setting may go.
    (lake := lake_with(tmp_path, f"x {new}", mode=mode)).ingest([items.insert(id=3, x=sent_after)])
    assert column(lake, "x") == {1: value, 2: value, 3: value}
    if mode == "history":
        assert history(lake) == [(1, value), (2, value), (3, value)]


def test_a_change_before_the_first_merge_stops_the_table(tmp_path, items):
    lake_with(tmp_path, OLD).ingest([items.insert(id=1, x="AeII")])
    assert "no row in the lake is from before the change" in stops(lake_with(tmp_path, NEW))
    assert column(lake_with(tmp_path, NEW, types={"x": "decimal(12,4)"}), "x") == {1: PRICE}


def test_an_earlier_setting_of_types_confirms_nothing(tmp_path, items):
    lake = lake_with(tmp_path, OLD, types={"x": "numeric"})
    lake.ingest([items.insert(id=1, x="BNI=")])
    lake.merge()
    stops(lake_with(tmp_path, NEW, types={"x": "numeric"}))


def test_a_narrower_type_cannot_be_confirmed(tmp_path, items):
    (lake := lake_with(tmp_path, NEW)).ingest([items.insert(id=1, x="AeIJ")])
    lake.merge()
    assert "types" not in stops(lake_with(tmp_path, OLD, types={"x": "decimal(6,2)"}))


def test_an_edit_that_is_taken_back_lets_the_older_rows_be_merged_first(tmp_path, items):
    lake_with(tmp_path, OLD).ingest([items.insert(id=1, x="BNI=")])
    (lake := lake_with(tmp_path, NEW)).ingest([items.insert(id=2, x="BNI=")])
    stops(lake)
    assert column(lake_with(tmp_path, OLD), "x") == {1: PRICE, 2: PRICE}
    (lake := lake_with(tmp_path, NEW, types={"x": "decimal(12,4)"})).ingest([items.insert(id=3, x="AeII")])
    assert column(lake, "x") == {1: PRICE, 2: PRICE, 3: PRICE}


@pytest.mark.parametrize("new", ["x decimal(12,2)", "x decimal(6,2) NOT NULL, y int"])
def test_a_change_that_leaves_the_reading_alone_stops_nothing(tmp_path, items, new):
    lake_with(tmp_path, OLD).ingest([items.insert(id=1, x="BNI=")])
    assert column(lake_with(tmp_path, new), "x") == {1: PRICE}


def test_a_time_mode_may_be_corrected_before_a_merge_but_not_changed_after_one(tmp_path, items):
    lake_with(tmp_path, "x timestamp(6)").ingest([items.insert(id=1, x=1_700_000_000_000)])
    assert column(lake_with(tmp_path, "x timestamp(6)", debezium={"time.precision.mode": "connect"}), "x") == {
        1: MOMENT
    }
    stops(lake_with(tmp_path, "x timestamp(6)"))


@pytest.mark.parametrize("mode", ["upsert", "history"])
@pytest.mark.parametrize("by", ["export", "connector"])
def test_a_new_load_ends_the_doubt(tmp_path, items, by, mode):
    settings = {"mode": mode, "resnapshot": "auto"}
    (lake := lake_with(tmp_path, OLD, **settings)).ingest([items.insert(id=1, x="BNI=")])
    lake.merge()
    lake.ingest([items.insert(id=2, x="BNI="), items.insert(id=3, x="AeII")])
    stops(lake := lake_with(tmp_path, NEW, **settings))
    if by == "export":
        (tmp_path / "items.csv").write_text("id,x\n1,12.34\n2,12.34\n3,12.34\n")
        load_export(lake.config, lake.table, tmp_path / "items.csv", items.now)
    else:
        lake.ingest(items.snapshot([{"id": id, "x": "AeII"} for id in (1, 2, 3)]))
    lake.ingest([items.insert(id=4, x="AeII")])
    assert column(lake, "x") == dict.fromkeys((1, 2, 3, 4), PRICE)
    if mode == "history":  # The versions in doubt have no value.
        assert set(history(lake)) == {(2, None), (3, None), *((id, PRICE) for id in (1, 2, 3, 4))}


def test_an_export_from_before_the_change_does_not_end_the_doubt(tmp_path, items):
    (lake := lake_with(tmp_path, OLD)).ingest([items.insert(id=1, x="BNI=")])
    taken_ms = items.now
    lake.ingest([items.insert(id=2, x="BNI=")])
    (tmp_path / "items.csv").write_text("id,x\n1,12.34\n")
    lake = lake_with(tmp_path, NEW)
    load_export(lake.config, lake.table, tmp_path / "items.csv", taken_ms)
    stops(lake)


def test_a_dated_merge_confirms_only_the_rows_of_its_days(tmp_path, items):
    settings = {"assume_complete_after": "0s", "mode": "history"}
    before = items.insert(id=1, x="BNI=")
    items.now = ms("2026-03-02T12:00Z")
    (lake := lake_with(tmp_path, OLD, **settings)).ingest([before, items.insert(id=2, x="AeII")])
    merger = Merger(lake.config, lake.store)
    assert merger.merge(lake.table, date(2026, 3, 1)).runs[-1].rows == 1
    lake = lake_with(tmp_path, NEW, types={"x": "decimal(12,4)"}, **settings)
    assert column(lake, "x") == {1: PRICE, 2: PRICE}
    assert history(lake) == [(1, PRICE), (2, PRICE)]


def test_a_reset_does_not_read_the_older_rows_in_the_new_scale(tmp_path, items):
    records = [items.insert(id=1, x="BNI="), items.insert(id=2, x="AeII")]
    (lake := lake_with(tmp_path, OLD)).ingest(records[:1])
    lake.merge()
    (lake := lake_with(tmp_path, NEW, types={"x": "decimal(12,4)"})).ingest(records[1:])
    lake.merge()
    reset(lake.store, "items")
    lake.ingest(records)
    assert "types" not in stops(lake)


def test_values_that_types_narrowed_do_not_pass_for_the_sources_once_it_is_removed(tmp_path):
    items = Stream(columns={"id": "int32", "x": "string"})
    (lake := lake_with(tmp_path, types={"x": "int32"})).ingest([items.insert(id=1, x="007")])
    assert column(lake, "x") == {1: 7}
    with pytest.raises(TableStopped, match="was merged as int32"):
        lake_with(tmp_path).merge()


@pytest.mark.parametrize(
    ("stale", "true", "field", "sent", "value", "types"),
    [
        ("int", "double precision", None, 1.7, 1.7, {}),
        ("decimal(6,2)", "decimal(8,4)", None, "0.0049", Decimal("0.0049"), {}),
        ("decimal(6,2)", "decimal(8,4)", "string", "0.0049", Decimal("0.0049"), {}),
        ("real", "double precision", "double", 0.1234567890123, 0.1234567890123, {}),
        ("real", "double precision", None, 0.1234567890123, 0.1234567890123, {"x": "double"}),
        ("timestamp(3)", "timestamp(6)", None, 1_700_000_000_000_000, MOMENT, {"x": "timestamp(6)"}),
    ],
)
def test_a_value_that_a_stale_ddl_cannot_hold_stops_the_table_until_it_is_corrected(
    tmp_path, stale, true, field, sent, value, types
):
    items = Stream(dialect="postgres", schemas=bool(field), columns={"id": "int32", "x": field})
    settings = {"debezium": {"decimal.handling.mode": "string"}}
    (lake := lake_with(tmp_path, f"x {stale}", **settings)).ingest([items.insert(id=1, x=sent)])
    with pytest.raises(TableStopped, match="`ddl`"):
        lake.merge()
    assert column(lake_with(tmp_path, f"x {true}", types=types, **settings), "x") == {1: value}


def test_a_time_in_microseconds_is_not_read_as_hundreds_of_hours(tmp_path):
    items = Stream(columns={"id": "int32", "at": "int64"}, dialect="postgres", schemas=False)
    lake = lake_with(tmp_path, "at time(0)")
    lake.ingest([items.insert(id=1, at=86_400_000)])
    assert column(lake, "at") == {1: 86_400_000_000}
    lake.ingest([items.insert(id=2, at=1_800_000_000)])
    with pytest.raises(TableStopped, match="finer unit"):
        lake.merge()
