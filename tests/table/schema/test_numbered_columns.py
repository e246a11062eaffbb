"""Columns that a catalog numbers. tests/real/table/schema has the migrations themselves, on a real server."""

from datetime import date

import pytest
from msgspec.structs import replace

from lakefeed.errors import TableStopped
from lakefeed.lake.answers import record_answers, with_answers
from lakefeed.lake.merged import MergedTable
from lakefeed.merge.job import Merger
from lakefeed.model.types import Definition
from lakefeed.remedies import RecordAnswers
from lakefeed.table.schema.source_copy import SourceAnswer
from lakefeed.table.value_errors import value_error
from tests.support.events import Stream
from tests.table.schema.support import lake_with, postgres_column


class Catalog:
    def __init__(self, **numbers):
        self.numbers = numbers  # of the text columns after `id`

    def ask(self, _table):
        columns = [replace(postgres_column(name, "text"), number=(1, at)) for name, at in self.numbers.items()]
        key = replace(postgres_column("id", "int", nullable=False), number=(1, 1))
        added = tuple((name, "null") for name in self.numbers)
        return SourceAnswer(Definition((key, *columns), ("id",), added_values=added), "postgres", {})


def started(folder, **settings):
    items, catalog = (
        Stream(dialect="postgres", columns={"id": "int32", "a": "string", "b": "string"}),
        Catalog(a=2, b=3),
    )
    lake = lake_with(folder, database=catalog, **settings)
    lake.copy_definition()
    lake.ingest([items.insert(id=1, a="a1", b="b1")])
    return lake, items, catalog


def test_a_day_that_ended_before_a_migration_keeps_its_columns(tmp_path):
    lake, _, catalog = started(tmp_path, assume_complete_after="0s")
    catalog.numbers = {"x": 2, "c": 4}
    lake.copy_definition()
    assert Merger(lake.config, lake.store).merge(lake.table, date(2026, 3, 1)).error is None
    assert lake.merged() == {1: {"id": 1, "a": "a1", "b": "b1"}}
    lake.merge()
    assert lake.merged() == {1: {"id": 1, "x": "a1", "c": None}}


def test_a_version_from_before_numbers_were_stored_follows_a_swap(tmp_path):
    lake, _, catalog = started(tmp_path)
    lake.merge()
    merged = MergedTable(lake.store, "items")
    manifest = merged.manifest(merged.state.current)
    manifest.columns = [replace(column, number=None) for column in manifest.columns]
    merged.write_manifest(merged.state.current.folder, manifest)
    catalog.numbers = {"b": 2, "a": 3}
    lake.copy_definition()
    assert lake.live() == {1: {"id": 1, "b": "a1", "a": "b1"}}


def test_a_hashed_column_that_is_renamed_is_left_to_a_person(tmp_path):
    lake, _, catalog = started(tmp_path, mask={"hash": [{"column": "a", "algorithm": "sha-256"}]})
    catalog.numbers = {"x": 2, "b": 3}
    lake.copy_definition()
    with pytest.raises(TableStopped, match="another `mask` of 'x'") as stop:
        lake.merge()
    assert stop.value.remedy is None


def test_a_column_that_mask_drops_does_not_hide_a_rename(tmp_path):
    lake, items, catalog = started(tmp_path, mask={"drop": ["a"]})
    catalog.numbers, items.columns = {"a": 2, "x": 3}, {"id": "int32", "a": "string", "x": "string"}
    lake.ingest([items.insert(id=2, a="a2", x="x2")])
    assert lake.live() == {1: {"id": 1, "x": "b1"}, 2: {"id": 2, "x": "x2"}}


def test_a_stored_type_takes_the_place_of_the_configs_until_that_is_edited(tmp_path):
    lake = lake_with(tmp_path, database=Catalog(), types={"x": "decimal(4,2)"})
    record_answers(lake.store, "items", RecordAnswers(types={"x": "numeric"}, in_place_of=lake.table.types))
    assert with_answers(lake.store, lake.table).types == {"x": "numeric"}
    edited = lake.table.model_copy(update={"types": {"x": "double"}})
    assert with_answers(lake.store, edited).types == {"x": "double"}


def test_an_engines_own_conversion_error_names_table_column_and_setting():
    message = "Conversion Error: Could not convert string 'secret' to INT32 when casting from source column t1"
    error = str(value_error("items", message, ["id", "price"]))
    assert "items" in error and "`types: {price: TYPE}`" in error
    assert "t1" not in error and "secret" not in error
