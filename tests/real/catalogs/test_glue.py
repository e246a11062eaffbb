"""What is particular to Glue, on Moto. test_contract.py has the rules of every catalog."""

from datetime import date, datetime, timedelta
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lakefeed.catalogs import configured
from lakefeed.catalogs.glue.client import GlueClient
from lakefeed.catalogs.glue.database import GlueDatabase
from lakefeed.catalogs.hive.entries import MetastoreEntry
from lakefeed.errors import LakefeedError, Unavailable
from tests.real.catalogs.inspectors.glue import glue_settings, inspecting_glue
from tests.servers.glue import refusal
from tests.support.delta_reader import delta_table
from tests.support.events import ms
from tests.support.moments import DATETIME, micros
from tests.support.rig import by_key

BORN = "1500-02-03T04:05:06.789012"


@pytest.fixture
def glue(request, rig, items):
    with inspecting_glue(request) as inspector:
        rig.configure(**inspector.reachable)
        yield inspector


@pytest.fixture
def database(rig, glue):
    return GlueDatabase(GlueClient(rig.config.catalogs[0].glue), glue.database, "the tests")


@pytest.fixture
def on_s3(rig, moto, monkeypatch):
    bucket = uuid4().hex
    moto.client("s3").create_bucket(Bucket=bucket)
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto.url)
    rig.configure(lake=f"s3://{bucket}/lake")


def columns(entry):
    return {column["Name"]: column["Type"] for column in entry["StorageDescriptor"]["Columns"]}


def rows_in_files(moto, entry):
    """Reads a Parquet table or partition as Athena does: every file under its location that is not hidden."""
    s3, location = moto.client("s3"), entry["StorageDescriptor"]["Location"]
    assert location.startswith("s3://")
    bucket, _, prefix = f"{location.removeprefix('s3://')}/".partition("/")
    keys = [found["Key"] for found in s3.list_objects_v2(Bucket=bucket, Prefix=prefix)["Contents"]]
    shown = [key for key in keys if not any(part[0] in "._" for part in key.removeprefix(prefix).split("/"))]
    files = [pa.BufferReader(s3.get_object(Bucket=bucket, Key=key)["Body"].read()) for key in shown]
    return by_key(pa.concat_tables(pq.read_table(file, columns=list(columns(entry))) for file in files))


def rows_in_delta(rig, entry):
    storage = entry["StorageDescriptor"]
    assert storage["Location"].startswith("s3://") and storage["SerdeInfo"]["Parameters"]["path"] == storage["Location"]
    assert entry["Parameters"]["table_type"] == entry["Parameters"]["spark.sql.sources.provider"] == "delta"
    table = delta_table(rig.store, storage["Location"].removeprefix(rig.store.url("")))
    rows, keys = pa.table(table.scan()), [key["Name"] for key in entry["PartitionKeys"]]
    assert ([*columns(entry), *keys], keys) == (rows.column_names, table.metadata().partition_columns)
    return rows


def merge_two_days(rig, items):
    """The second day drops `name` and adds `born`. Returns the rows of both."""
    records = [items.insert(id=id, name=f"row {id}") for id in (1, 2)]
    items.now, items.columns = ms("2026-03-02T12:00Z"), {"id": "int64", "born": DATETIME}
    records.append(items.update(id=1, born=micros(BORN)))
    items.now = ms("2026-03-03T12:00Z")
    rig.send([*records, items.insert(id=3)])
    rig.run("ingest", "--drain")
    for day in ("2026-03-01", "2026-03-02"):
        rig.run("merge", "--date", day)
    second = {1: {"id": 1, "born": datetime.fromisoformat(BORN)}, 2: {"id": 2, "born": None}}
    return {id: {"id": id, "name": f"row {id}"} for id in (1, 2)}, second


@pytest.mark.platform
def test_the_entries_give_the_rows_through_a_schema_change_a_rollback_and_an_erasure(rig, moto, glue, items, on_s3):
    def days():
        return {day: rows_in_files(moto, partition) for day, partition in glue.partitions("items_days").items()}

    rig.configure(compact={"keep_versions": "0s"})
    rig.table("items", live=True)
    first, second = merge_two_days(rig, items)
    assert days() == {"2026-03-01": first, "2026-03-02": second}
    assert rows_in_files(moto, glue.entry("items")) == by_key(rows_in_delta(rig, glue.entry("items_delta"))) == second
    assert columns(glue.entry("items_days")).items() >= {"id": "bigint", "name": "string", "born": "timestamp"}.items()
    assert by_key(rows_in_delta(rig, glue.entry("items_live_delta"))) == second | {3: {"id": 3, "born": None}}
    assert len(rows_in_delta(rig, glue.entry("items_raw"))) == 4
    assert not [file for file in rig.store.list("merged/items") if "int96" in file.path]

    rig.run("erase", "items", "--where", "id = 2", "--yes")
    del first[2], second[2]
    assert days() == {"2026-03-01": first, "2026-03-02": second}
    assert rows_in_files(moto, glue.entry("items")) == second

    rig.run("rollback", "--to", "2026-03-01")
    rig.run("compact")
    assert days() == {"2026-03-01": first}
    assert rows_in_files(moto, glue.entry("items")) == by_key(rows_in_delta(rig, glue.entry("items_delta"))) == first
    pinned = configured(rig.config)[0].pinned_locations(rig.store, rig.config.table("items"))
    assert any(url.startswith(rig.store.url("merged/items/v-")) for url in pinned)
    assert {request["SkipArchive"] for request in glue.proxy.sent("UpdateTable")} == {True}
    assert all("_live_v" in request["Name"] for request in glue.proxy.sent("DeleteTable"))


@pytest.mark.platform
def test_a_day_that_expires_loses_its_partition_and_no_partition_loses_its_files(rig, glue, items, now):
    rig.configure(compact={"keep_versions": "0s"})
    now.ms = ms("2026-03-03T13:00Z")
    _, second = merge_two_days(rig, items)
    now.advance(30 * 86_400_000, rig)
    for _ in range(2):
        rig.run("compact")
        for partition in glue.partitions("items_days").values():
            assert len(pq.read_table(partition["StorageDescriptor"]["Location"].removeprefix("file:"))) == 2
    assert list(glue.partitions("items_days")) == ["2026-03-02"]
    assert rig.merged("items") == second


def test_a_change_that_loses_a_race_is_made_again_and_keeps_the_other(rig, glue, items):
    def get_there_first(operation, request):
        if operation == "UpdateTable" and request["TableInput"]["Name"] == "items":
            glue.proxy.intercept = lambda *_: None
            glue.annotate("items", "on the label", {}, Description="All that we sell")

    rig.send([items.insert(id=1, name="a")])
    rig.sync()
    first, glue.proxy.intercept = glue.folder("items"), get_there_first
    rig.send([items.insert(id=2, name="b")])
    rig.sync()
    assert glue.folder("items") != first
    assert (glue.column_comment("items"), glue.entry("items")["Description"]) == ("on the label", "All that we sell")


def days_table(days, folder):
    names = [str(date(2025, 1, 1) + timedelta(day)) for day in days]
    partitions = [MetastoreEntry(name, [("id", "int")], f"s3a://b/{folder}/{name}") for name in names]
    return MetastoreEntry("t", [("id", "int")], "s3a://b/t", partition_keys=[("dt", "string")], partitions=partitions)


def test_many_partitions_go_in_batches_and_come_in_pages(glue, database):
    glue.proxy.page_size = 50
    for entry in (days_table(range(140), "old"), days_table(range(30, 141), "new")):
        database.put(entry, database.get("t"))
        stored = {day: one["StorageDescriptor"]["Location"] for day, one in glue.partitions("t").items()}
        assert stored == {one.name: one.location.replace("s3a:", "s3:") for one in entry.partitions}
    assert len(database.locations("t")) == 112


def test_throttling_and_an_item_that_fails_for_a_moment_are_outlasted_but_a_refused_item_is_reported(glue, database):
    def failed_item(code):
        return 200, {"Errors": [{"PartitionValues": ["2025-01-01"], "ErrorDetail": {"ErrorCode": code}}]}

    answers = [refusal("ThrottlingException"), failed_item("InternalServiceException")]
    glue.proxy.intercept = lambda name, _: name == "BatchCreatePartition" and answers and answers.pop()
    database.put(days_table([0], "a"), None)
    assert (list(glue.partitions("t")), answers) == (["2025-01-01"], [])

    answers.append(failed_item("ResourceNumberLimitExceededException"))
    with pytest.raises(LakefeedError, match=f"BatchCreatePartition for {glue.database}.t.*quota"):
        database.put(days_table([0, 1], "a"), database.get("t"))


@pytest.mark.platform
def test_throttling_that_lasts_is_an_outage(glue, database):
    glue.proxy.intercept = lambda *_: refusal("ThrottlingException", "Rate exceeded")
    with pytest.raises(Unavailable, match="Rate exceeded"):
        database.get("t")


def test_a_view_that_is_too_long_is_not_sent(glue, database):
    view = MetastoreEntry("v", [("col", "int")], None, trino_text="x" * 409_601, spark_text="x")
    assert not database.put_if_it_fits(view, None)
    assert not glue.proxy.requests


def test_an_iceberg_table_is_left_alone_even_with_the_same_owner(glue, database):
    glue.create_foreign("other")
    properties = {"table_type": "ICEBERG", "lakefeed.source": "the tests"}
    glue.client.create_table(DatabaseName=glue.database, TableInput={"Name": "t", "Parameters": properties})
    with pytest.raises(LakefeedError, match="is an Iceberg table"):
        database.put(days_table([], "a"), database.get("t"))
    assert not database.drop("t")


@pytest.mark.parametrize(
    ("code", "advice"),
    [("AccessDeniedException", "Allow glue:GetTables .* Lake Formation"), ("InvalidSignatureException", "AWS_PROFILE")],
)
def test_a_refusal_names_the_fix_and_no_secret(rig, glue, code, advice):
    said = "The canonical string has x-amz-security-token:FwoGZXIv" if "Signature" in code else "Not authorized"
    glue.proxy.intercept = lambda *_: refusal(code, said)
    with pytest.raises(LakefeedError, match=advice) as failure:
        configured(rig.config)[0].check()
    assert "FwoGZXIv" not in str(failure.value)
    assert [request["DatabaseName"] for _, request in glue.proxy.requests] == [glue.database]


@pytest.mark.platform
def test_a_role_with_one_database_of_another_account_can_do_everything(rig, glue, items):
    def deny_the_others(_, request):
        return request.get("DatabaseName", glue.database) != glue.database and refusal("AccessDeniedException")

    glue.client.create_database(DatabaseInput={"Name": f"private_{glue.database}"})
    glue.proxy.intercept = deny_the_others
    rig.configure(**glue_settings(glue.proxy.url, catalog_id="012345678901"))
    merge_two_days(rig, items)
    rig.run("drop", "items", "--yes")
    assert glue.names() == []
    assert {request.get("CatalogId") for _, request in glue.proxy.requests} == {"012345678901"}


@pytest.mark.platform
def test_a_name_that_hive_cannot_hold_leaves_the_delta_entry_without_columns(rig, glue, items):
    rig.send([items.insert(id=1, name="a")])
    rig.sync()
    rig.table("items", renames={"name": "full name"})
    assert "renames" in rig.run("merge", status=1).err
    assert columns(glue.entry("items_delta")) == {"col": "array<string>"}
    assert "table_type" not in glue.properties("items_delta")
