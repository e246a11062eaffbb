"""Iceberg tables in a SQLite catalog, read by PyIceberg. tests/real/catalogs has the contract, Trino and Spark."""

import math
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import fastavro
import pyarrow as pa
import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.expressions import EqualTo, IsNaN
from pyiceberg.manifest import read_manifest_list

from lakefeed.catalogs import configured
from lakefeed.errors import Unavailable
from lakefeed.lake.store import Store
from lakefeed.storage.disk import DiskStorage
from lakefeed.table_models import model_of
from tests.servers.base import HOST
from tests.support.events import Stream, ms
from tests.support.iceberg import EVERY_TYPE, EXTREME_ROWS, metadata_files, rows, with_sqlite_catalog

platform = pytest.mark.platform


@pytest.fixture
def catalog(rig):
    with with_sqlite_catalog(rig) as made:
        yield made


def merge(rig, *records):
    rig.send(records)
    rig.sync()


def sync(rig):
    [catalog], table = configured(rig.config), rig.config.table("items")
    catalog.sync(rig.store, table, model_of(table))


def require_equal(rig, catalog, layer="merged", name="shop.items"):
    """The table has Delta's rows, and each of its snapshots names only files of the size that it says."""
    table = catalog.load_table(name)
    got = table.scan().to_arrow()
    assert sorted(map(repr, got.to_pylist())) == sorted(
        map(repr, rig.delta(layer, "items").cast(got.schema).to_pylist())
    )
    for snapshot in table.metadata.snapshots:
        table.scan(snapshot_id=snapshot.snapshot_id).to_arrow()
        for manifest in read_manifest_list(table.io.new_input(snapshot.manifest_list)):
            assert manifest.manifest_length == len(table.io.new_input(manifest.manifest_path))
            for entry in manifest.fetch_manifest_entry(table.io):
                assert entry.data_file.file_size_in_bytes == len(table.io.new_input(entry.data_file.file_path))
    return table


def stored_bytes(rig):
    """All that the metadata files hold, with Avro's blocks unpacked."""
    texts = []
    for path in metadata_files(rig):
        with path.open("rb") as file:
            texts.append(repr(list(fastavro.reader(file)) if path.suffix == ".avro" else file.read()))
    return "".join(texts)


def test_every_type_is_read_from_the_merged_files_and_no_bound_hides_a_row(rig, catalog):
    stream = Stream(columns=EVERY_TYPE)
    rig.table("items", topics=[stream.topic])
    rig.configure(merge={"file_rows": 1})
    merge(rig, *(stream.insert(**row) for row in EXTREME_ROWS))
    table = require_equal(rig, catalog)
    types = {field.name: str(field.field_type) for field in table.schema().fields}
    assert (types["local"], types["instant"], types["price"]) == ("timestamp", "timestamptz", "decimal(30, 4)")
    assert table.properties["read.parquet.vectorization.enabled"] == "false"  # or Spark fails on `flag`
    files = {Path(task.file.file_path.removeprefix("file://")) for task in table.scan().plan_files()}
    assert files == set((rig.folder / "lake/merged/items").glob("**/*.parquet"))

    assert math.isnan(rows(table, row_filter=IsNaN("ratio"))[1]["ratio"])
    for id, row in rig.merged("items").items():
        for name in ("small", "big", "price", "day", "local", "instant", "Odd näme"):
            if row[name] is not None:
                assert id in rows(table, row_filter=EqualTo(name, row[name])), name
    assert len(table.scan(EqualTo("id", 3)).plan_files()) == 1 < len(files)
    bounds = table.inspect.files()["readable_metrics"].to_pylist()  # exact, since Spark answers `max` from them
    assert Decimal("10000000000000000000000000.0001") in [own["price"]["upper_bound"] for own in bounds]
    assert datetime(2023, 11, 14, 22, 13, 20, 123456) in [own["local"]["upper_bound"] for own in bounds]


@platform
def test_the_table_follows_each_change_of_columns_in_one_commit(rig, catalog, items):
    def change(columns, **row):
        items.columns = columns
        before = catalog.load_table("shop.items").metadata_location
        merge(rig, items.insert(**row))
        table = require_equal(rig, catalog)
        assert table.metadata.metadata_log[-1].metadata_file == before
        return table, {field.name: field.field_id for field in table.schema().fields}

    merge(rig, items.insert(id=1, name="a"))
    table, first = change({"id": "int32", "name": "string", "n": "int32"}, id=2, name="b", n=2)
    assert [len(table.scan(snapshot_id=own.snapshot_id).to_arrow()) for own in table.metadata.snapshots] == [1, 2]
    table, ids = change({"id": "int32", "name": "string", "n": "int64"}, id=3, n=2**40)
    assert (ids, len(table.metadata.snapshots)) == (first, 3)

    with table.update_schema() as schema:
        schema.update_column("name", doc="as on the label")
    rig.table("items", renames={"name": "label"})
    table, ids = change(items.columns, id=4, name="d")
    assert (ids["label"], table.schema().find_field("label").doc) == (first["name"], "as on the label")

    rig.table("items", types={"n": "text"})
    table, retyped = change(items.columns, id=5, n=5)
    assert retyped["n"] > max(ids.values()) and len(table.metadata.snapshots) == 1
    assert rows(table)[3]["n"] == str(2**40)

    rig.table("items", transform={"exclude": ["n"]})
    assert "n" not in change(items.columns, id=6)[1]
    rig.table("items", transform=None)
    assert change(items.columns, id=7, n=7)[1]["n"] > retyped["n"]


@platform
def test_a_column_that_mysql_renames_keeps_its_id(rig, catalog, items):
    merge(rig, items.insert(id=1, name="a"))
    before = catalog.load_table("shop.items").schema().find_field("name").field_id
    rename = items.schema_change("ALTER TABLE items RENAME COLUMN name TO label", {"id": "INT", "label": "TEXT"})
    items.columns = {"id": "int32", "label": "string"}
    merge(rig, rename, items.insert(id=2, label="b"))
    table = require_equal(rig, catalog)
    assert (table.schema().find_field("label").field_id, rows(table)[1]["label"]) == (before, "a")


@platform
def test_a_rollback_brings_back_the_days_columns_and_history(rig, catalog, items):
    rig.table("items", mode="history")
    for day in (1, 2, 3):
        items.now = ms(f"2026-03-0{day}T12:00Z")
        items.columns |= {f"since_{day}": "int32"}
        rig.send([items.insert(id=day, name="a", **{f"since_{day}": day})])
    rig.run("ingest", "--drain")
    rig.run("merge", "--date", "2026-03-01")
    first = rows(require_equal(rig, catalog))
    rig.run("merge", "--date", "2026-03-02")
    assert rows(require_equal(rig, catalog)).keys() == {1, 2}
    rig.run("rollback", "--to", "2026-03-01")
    assert rows(require_equal(rig, catalog)) == first
    assert len(require_equal(rig, catalog, "history", "shop.items_history").scan().to_arrow()) == 1


@platform
def test_a_sync_opens_only_new_files_and_metadata_does_not_pile_up(rig, catalog, items, monkeypatch):
    rig.configure(merge={"file_rows": 2}, compact={"keep_versions": "0s"})
    merge(rig, *(items.insert(id=id, name="a") for id in range(20)))
    with monkeypatch.context() as patch:
        settings, opened, open_file = rig.settings["catalogs"], [], Store.open
        rig.configure(catalogs=[])
        merge(rig, items.update(id=7, name="b"))
        rig.configure(catalogs=settings)
        patch.setattr(Store, "open", lambda store, path: opened.append(path) or open_file(store, path))
        sync(rig)
    assert len(opened) == 1 and len(require_equal(rig, catalog).scan().plan_files()) == 10
    for id in range(14):
        merge(rig, items.update(id=id, name="c"))
    rig.run("compact")
    assert len(require_equal(rig, catalog).metadata.snapshots) == 1
    assert len(metadata_files(rig)) <= 11 + 3 + 1  # the last is its name
    merge(rig, items.truncate())
    assert rows(require_equal(rig, catalog)) == {}


@platform
def test_a_tag_keeps_its_snapshot_and_files(rig, catalog, items):
    rig.configure(compact={"keep_versions": "0s"}, defaults={"database": "shop", "retain": "0s"})
    merge(rig, items.insert(id=1, name="a"))
    table = catalog.load_table("shop.items")
    table.manage_snapshots().create_tag(tagged := table.current_snapshot().snapshot_id, "audit").commit()
    for name in "bc":
        merge(rig, items.update(id=1, name=name))
        rig.run("compact")
    assert rows(require_equal(rig, catalog), snapshot_id=tagged) == {1: {"id": 1, "name": "a"}}


@pytest.mark.parametrize("state", ["up", pytest.param("down", marks=platform), pytest.param("gone", marks=platform)])
@pytest.mark.parametrize("how", ["erase", pytest.param("mask", marks=platform)])
def test_no_erased_value_stays_in_the_metadata(rig, catalog, items, state, how, monkeypatch):
    rig.table("items", mode="history")
    merge(rig, items.insert(id=1, name="aaa secret"), items.insert(id=2, name="m"))
    merge(rig, items.insert(id=3, name="n"))
    assert "aaa secret" in stored_bytes(rig)
    before, reachable = {path: path.read_bytes() for path in metadata_files(rig)}, rig.settings["catalogs"]
    rig.configure(
        catalogs={"up": reachable, "down": [{"iceberg": {"uri": "sqlite:////no/such.db"}}], "gone": []}[state]
    )

    def move(storage, source, target, plain=DiskStorage.move):
        """A data file is replaced only once the table no longer names it."""
        if state == "up" and target.endswith(".parquet"):
            for name in ("shop.items", "shop.items_history"):
                assert not any(
                    own.file.file_path.endswith(target) for own in catalog.load_table(name).scan().plan_files()
                )
        plain(storage, source, target)

    monkeypatch.setattr(DiskStorage, "move", move)
    if how == "mask":
        rig.table("items", mask={"hash": [{"column": "name", "algorithm": "sha-256"}]})
    rig.run("erase", "items", "--yes", *(["--apply-mask"] if how == "mask" else ["--where", "id = 1"]))
    assert "aaa secret" not in stored_bytes(rig)
    assert len(rows(require_equal(rig, catalog))) == (3 if how == "mask" else 2)
    require_equal(rig, catalog, "history", "shop.items_history")
    rig.run("erase", "items", "--check")

    rig.configure(catalogs=reachable)
    sync(rig)
    assert len(require_equal(rig, catalog).scan(EqualTo("id", 9)).plan_files()) == 0  # It has bounds again.
    for path, data in before.items():  # as from a backup
        path.write_bytes(data)
    assert "Iceberg manifests" in rig.run("erase", "items", "--check", status=1).err


@platform
def test_a_sync_that_stalls_does_not_undo_a_later_one(rig, catalog, items, monkeypatch):
    merge(rig, items.insert(id=1, name="a"))
    write, waiting = DiskStorage.write, [items.insert(id=3, name="c")]

    def stall(storage, path, data):
        if "/snap-" in path and waiting:
            merge(rig, waiting.pop())
        write(storage, path, data)

    settings = rig.settings["catalogs"]
    rig.configure(catalogs=[])
    merge(rig, items.insert(id=2, name="b"))
    rig.configure(catalogs=settings)
    monkeypatch.setattr(DiskStorage, "write", stall)
    sync(rig)
    table = require_equal(rig, catalog)
    assert [own.summary["total-records"] for own in table.metadata.snapshots] == ["1", "3"]


@platform
def test_an_entry_whose_files_were_dropped_is_made_anew(rig, catalog, items):
    merge(rig, items.insert(id=1, name="a"))
    rig.store.delete_folder("merged/items/_iceberg")
    sync(rig)
    assert rows(require_equal(rig, catalog)).keys() == {1}


@platform
def test_what_another_writer_adds_is_undone(rig, catalog, items):
    merge(rig, items.insert(id=1, name="a"))
    table = catalog.load_table("shop.items")
    table.append(pa.table({"id": pa.array([5], pa.int32())}))
    with table.update_schema() as schema:
        schema.rename_column("name", "theirs")
    sync(rig)
    assert rows(require_equal(rig, catalog)) == {1: {"id": 1, "name": "a"}}


def test_secrets_stay_out_of_errors(rig, items):
    secrets = {"credential": "client:hunter22", "adls.account-key": "hunter33", "header.X-Key": "hunter44"}
    rig.configure(catalogs=[{"iceberg": {"type": "hunter22 hunter33 hunter44 hunter55", **secrets}}])
    rig.settings["catalogs"][0]["iceberg"]["auth"] = {"type": "basic", "basic": {"password": "hunter55"}}
    rig.configure()
    result = rig.run("check", status=None)
    assert "PyIceberg refuses" in result.out + result.err and "hunter" not in result.out + result.err


def test_a_catalog_that_never_answers_is_given_up(rig, items, monkeypatch):
    monkeypatch.setattr("lakefeed.catalogs.iceberg.connection.ANSWER_SECONDS", 0.2)
    with socket.create_server((HOST, 0)) as silent:
        rig.configure(catalogs=[{"iceberg": {"uri": f"http://{HOST}:{silent.getsockname()[1]}"}}])
        with pytest.raises(Unavailable, match="no answer"):
            configured(rig.config)[0].check()


@platform
def test_a_late_mask_changes_a_type_and_drops_a_column(rig, catalog, items):
    rig.configure(merge={"file_rows": 1})
    items.columns |= {"phone": "int64"}
    merge(rig, items.insert(id=1, name="a secret", phone=5550100), items.insert(id=2), items.insert(id=3))
    rig.table("items", mask={"drop": ["name"], "hash": [{"column": "phone", "algorithm": "sha-256"}]})
    rig.run("erase", "items", "--yes", "--apply-mask")
    masked = rows(require_equal(rig, catalog))
    assert (len(masked[1]["phone"]), masked[2]) == (64, {"id": 2, "phone": None})
    assert "a secret" not in stored_bytes(rig)
    merge(rig, items.insert(id=4, name="b", phone=1))
    assert len(rows(require_equal(rig, catalog))) == 4


@platform
def test_jobs_that_race_to_make_a_new_catalogs_first_table_all_succeed(rig, items):
    merge(rig, items.insert(id=1, name="a"))
    for number in range(6):
        properties = {"uri": f"sqlite:///{rig.folder}/{number}.db"}
        rig.configure(catalogs=[{"iceberg": properties}], defaults={"database": "shop"})
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(sync, [rig] * 4))
        with load_catalog("default", **properties) as catalog:
            assert rows(catalog.load_table("shop.items")) == {1: {"id": 1, "name": "a"}}


@platform
def test_a_transform_comes_and_goes_around_an_erasure(rig, catalog, items):
    rig.configure(merge={"file_rows": 2}, compact={"keep_versions": "0s"})
    merge(rig, *(items.insert(id=id, name=f"person {id}") for id in range(5)))
    rig.table("items", transform={"exclude": ["name"], "where": "id <> 3", "add": {"loud": "upper(name)"}})
    merge(rig, items.insert(id=5, name="person 5"))
    rig.run("erase", "items", "--where", "id = 0", "--yes")
    rig.run("compact")
    assert rows(require_equal(rig, catalog)) == {id: {"id": id, "loud": f"PERSON {id}"} for id in (1, 2, 4, 5)}
    assert "person 0" not in stored_bytes(rig).lower()
    rig.table("items", transform=None)
    merge(rig, items.delete(id=5))
    rig.run("compact")
    assert rows(require_equal(rig, catalog)) == {id: {"id": id, "name": f"person {id}"} for id in (1, 2, 3, 4)}


@pytest.mark.parametrize("change", ["suffix", pytest.param("database", marks=platform)])
def test_an_entry_under_a_former_name_stays_current_until_it_is_removed(rig, catalog, items, change):
    rig.configure(compact={"keep_versions": "0s"}, defaults={"database": "shop", "retain": "0s"})
    rig.table("items", mode="history")
    merge(rig, items.insert(id=1, name="a secret"), items.insert(id=2, name="b"))
    if change == "suffix":
        rig.settings["catalogs"][0]["iceberg"]["lakefeed.suffix"] = "_new"
    rig.table("items", database="shop" if change == "suffix" else "store")
    names = ["shop.items", "shop.items_new" if change == "suffix" else "store.items"]
    old = catalog.load_table("shop.items")
    old.manage_snapshots().create_tag(tagged := old.current_snapshot().snapshot_id, "audit").commit()
    merge(rig, items.update(id=2, name="c"))
    rig.run("compact")
    assert [rows(catalog.load_table(name))[2]["name"] for name in names] == ["c", "c"]
    assert rows(catalog.load_table("shop.items"), snapshot_id=tagged)[2]["name"] == "b"

    catalog.drop_table("shop.items_history")
    rig.run("erase", "items", "--where", "id = 1", "--yes")
    assert [rows(catalog.load_table(name)) for name in names] == [{2: {"id": 2, "name": "c"}}] * 2
    assert not catalog.table_exists("shop.items_history") and "a secret" not in stored_bytes(rig)
    rig.run("drop", "items", "--yes")
    assert not any(map(catalog.list_tables, catalog.list_namespaces())) and not metadata_files(rig)
