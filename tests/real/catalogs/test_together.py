"""Several catalogs at once, on a disk and on each cloud."""

from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog import load_catalog

from lakefeed.catalogs.iceberg.lake_io import io_properties
from tests.real.catalogs.inspectors.glue import inspecting_glue
from tests.real.catalogs.inspectors.hive import inspecting_hive
from tests.storage.clouds import abfss_bucket, azurite, cloud_bucket, fake_gcs, gs_bucket, shim  # noqa: F401
from tests.support.events import ms
from tests.support.iceberg import rows, sqlite_properties
from tests.support.lake_search import search
from tests.support.moments import DATETIME, micros
from tests.support.rig import by_key, eventually

pytestmark = pytest.mark.platform
BORN = "2001-02-03T04:05:06.789012"


@pytest.fixture
def glue(request):
    with inspecting_glue(request) as inspector:
        yield inspector


def files_under(rig, location):
    """Those that a Hive table reads."""
    store = rig.store
    files = [file.path for file in store.list(location.partition("/lake/")[2], recursive=False)]
    return [pq.ParquetFile(pa.BufferReader(store.read(path))) for path in files if path.endswith(".parquet")]


def rows_under(rig, location):
    files = files_under(rig, location)
    return by_key(pa.concat_tables(file.read() for file in files))


def test_run_keeps_a_live_table_and_both_catalogs_on_a_cloud(rig, items, glue, cloud_bucket):  # noqa: F811
    (temporary := rig.folder / "tmp").mkdir()
    catalogs = [*glue.reachable["catalogs"], {"iceberg": sqlite_properties(rig)}]
    rig.configure(lake=f"{cloud_bucket}/lake", catalogs=catalogs, ingest={"interval": "1s"})
    rig.table("items", live=True, assume_complete_after="1s")
    iceberg = load_catalog("default", **sqlite_properties(rig), **io_properties(rig.store))
    name, secret = f"{glue.database}.items", 987654321
    rig.send([items.insert(id=1, name="a"), items.insert(id=secret, name="zz forget me")])
    rig.run("ingest", "--drain")
    service = rig.start("run", env={"TMPDIR": str(temporary)})
    eventually(lambda: "merged table=items" in service.log.read_text(), "the nightly merge", 60)
    assert rows(iceberg.load_table(name)).keys() == {1, secret}

    rig.run("erase", "items", "--where", f"id = {secret}", "--yes")
    eventually(lambda: not search(temporary, [secret, "zz forget me"]), "the copies of the logs to be clean", 20)
    items.columns |= {"n": "int32"}
    rig.send([items.insert(id=2, name="b", n=2)])
    expected = {1: {"id": 1, "name": "a", "n": None}, 2: {"id": 2, "name": "b", "n": 2}}
    eventually(lambda: 2 in by_key(rig.delta("live", "items")), "the live table", 20)
    assert by_key(rig.delta("live", "items")) == expected
    rig.run("merge")
    assert rows(iceberg.load_table(name)) == expected
    assert rows_under(rig, glue.entry("items")["StorageDescriptor"]["Location"]) == expected
    assert glue.entry("items_live_delta")["StorageDescriptor"]["Location"] == f"{cloud_bucket}/lake/live/items"
    service.terminate()
    assert service.wait() == 0 and list(temporary.iterdir()) == []
    assert "WARNING" not in service.log.read_text().upper()


def test_glue_and_the_metastore_each_keep_their_own_files(request, rig, items, glue):
    def require(expected):
        twins, copies = hive.entry("items").sd.location, glue.entry("items")["StorageDescriptor"]["Location"]
        for location, stored_as in ((twins, "INT96"), (copies, "INT64")):
            assert rows_under(rig, location) == expected
            assert {file.schema.column(2).physical_type for file in files_under(rig, location)} == {stored_as}

    with inspecting_hive(request) as hive:
        glue.database = hive.database
        rig.configure(**glue.reachable, **hive.reachable, defaults={"database": hive.database}, hive_timestamps="int96")
        rig.configure(merge={"file_rows": 2}, compact={"keep_versions": "0s"})
        rig.table("items", assume_complete_after="1s")
        items.columns |= {"born": DATETIME}
        days, born = {}, datetime.fromisoformat(BORN)
        for day, ids in (("2026-03-01", range(6)), ("2026-03-02", [6]), ("2026-03-03", [7])):
            items.now = ms(f"{day}T12:00Z")
            rig.send(items.insert(id=id, name=f"person number {id}", born=micros(BORN)) for id in ids)
            rig.run("ingest", "--drain")
            rig.run("merge", "--date", day)
            rig.run("compact")
            days[day] = {id: {"id": id, "name": f"person number {id}", "born": born} for id in range(max(ids) + 1)}
            require(days[day])
        rig.run("erase", "items", "--where", "id = 1", "--yes")
        for own in days.values():
            del own[1]
        assert search(rig.folder / "lake", ["person number 1"]) == []
        require(days["2026-03-03"])
        rig.run("rollback", "--to", "2026-03-02")
        rig.run("compact")
        require(days["2026-03-02"])
        for day, partition in glue.partitions("items_days").items():
            assert rows_under(rig, partition["StorageDescriptor"]["Location"]) == days[day]
        rig.run("drop", "items", "--yes")
        assert hive.names() == glue.names() == []
