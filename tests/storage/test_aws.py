"""What AWS documents of S3 and Moto does not do, played by a proxy; and the guards of what is kept between requests."""

import random
import time
from dataclasses import replace

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lakefeed import retry
from lakefeed.errors import Conflict, StorageOutage, Unavailable, UsageError, explained, is_failed_read
from lakefeed.lake import paths
from lakefeed.lake.raw import DEFINITION, FileChanges
from lakefeed.lake.store import scan_files
from lakefeed.storage import object_storage
from lakefeed.storage.s3 import S3Storage
from tests.support.delta_reader import delta_table
from tests.support.faults.helpers import names
from tests.support.s3_gate import KMS_KEY, gate_before, kms_policy, refusal

platform = pytest.mark.platform


@pytest.fixture
def gate(moto, bucket, monkeypatch):
    with gate_before(moto.url) as made:
        monkeypatch.setenv("AWS_ENDPOINT_URL", made.url)
        yield made


@pytest.fixture
def storage(bucket, gate):
    return S3Storage(f"s3://{bucket}/lake")


@pytest.fixture
def lake(rig, items, bucket, gate):
    rig.configure(lake=f"s3://{bucket}/lake")
    return rig


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(object_storage, "STORAGE_BUSY", replace(retry.STORAGE_BUSY, longest_pause=0.001))


def first(count, answer, applies=lambda _: True):
    answers = [answer] * count
    return lambda request: answers.pop() if answers and applies(request) else None


def conflicts(count):
    return first(count, refusal(409, "ConditionalRequestConflict"), lambda request: request.method == "PUT")


def test_a_409_is_neither_a_taken_name_nor_a_success(storage, gate, short_pauses):
    gate.rule = conflicts(4)
    assert storage.write_if_absent("commit", b"mine")
    gate.rule = conflicts(4)
    assert storage.write_if("commit", b"next", storage.read_with_etag("commit").etag)
    gate.rule = conflicts(1)
    assert not storage.write_if_absent("commit", b"a rival's")
    assert storage.read("commit") == b"next"
    gate.rule = conflicts(100)
    with pytest.raises(StorageOutage, match="409"):
        storage.write_if_absent("other", b"mine")


@platform
def test_commands_outlast_a_409_on_each_conditional_write(lake, items, gate, short_pauses):
    def rule(request):
        if "if-none-match" in request.headers and request.path not in {seen.path for seen in gate.refused}:
            return refusal(409, "ConditionalRequestConflict")

    gate.rule = rule
    for name in "ab":
        lake.send([items.update(id=1, name=name)])
        lake.sync()
    lake.run("compact")
    assert names(lake.merged("items")) == {1: "b"}
    assert any("merged/items/_delta_log" in request.path for request in gate.refused)


def write_numbers(storage, path, seed, rows=20_000):
    numbers = random.Random(seed)
    values = [numbers.getrandbits(48) for _ in range(rows)]
    with storage.create(path) as file:
        pq.write_table(pa.table({"n": values}), file)
    return sum(values)


def total(storage, connection, path="n.parquet"):
    storage.attach(connection)
    return connection.sql(f"SELECT sum(n) FROM {scan_files([storage.duckdb_url(path)])}").fetchall()[0][0]


@platform
@pytest.mark.parametrize("call", ["write", "delete", "copy", "list", "open", "create", "log", "duckdb"])
def test_each_client_waits_out_slow_down(lake, gate, call):
    raw, storage = lake.raw("items"), lake.store.storage
    raw.update(lambda _: FileChanges())
    expected = write_numbers(storage, "n.parquet", 1)
    calls = {
        "write": lambda: storage.write_if_absent("a", b"1"),
        "delete": lambda: storage.delete(["n.parquet"]) or storage.read("n.parquet") is None,
        "copy": lambda: storage.copy("n.parquet", "b") or storage.read("b"),
        "list": lambda: storage.list("raw"),
        "open": lambda: sum(pq.read_table(storage.open("n.parquet"))["n"].to_pylist()) == expected,
        "create": lambda: write_numbers(storage, "c", 2) and storage.read("c"),
        "log": lambda: raw.refresh() or raw.delta.version == 0,
        "duckdb": lambda: total(storage, duckdb.connect()) == expected,
    }
    until = time.monotonic() + 2.5
    gate.rule = lambda _: refusal(503, "SlowDown") if time.monotonic() < until else None
    assert calls[call]()
    assert 1 <= len(gate.refused) <= 20


@platform
def test_an_outage_in_the_middle_of_a_query_is_one_that_is_tried_again(storage, gate):
    write_numbers(storage, "n.parquet", 1)
    for passing in (0, 1):  # before the footer, and after it
        gate.passed.clear()
        gate.rule = lambda _, passing=passing: refusal(500, "InternalError") if len(gate.passed) >= passing else None
        with pytest.raises(Exception, match="InternalError") as failure:
            total(storage, duckdb.connect())
        assert isinstance(explained(failure.value), Unavailable)


@pytest.mark.parametrize(
    "answer", [(301, "PermanentRedirect"), pytest.param((400, "AuthorizationHeaderMalformed"), marks=platform)]
)
def test_the_buckets_own_region_is_used(lake, items, moto, bucket, gate, answer):
    moto.client("s3").create_bucket(
        Bucket=f"{bucket}-eu", CreateBucketConfiguration={"LocationConstraint": "eu-north-1"}
    )
    lake.configure(lake=f"s3://{bucket}-eu/lake")

    def rule(request):
        if "/eu-north-1/s3/" not in request.headers["authorization"]:
            return refusal(*answer, **{"x-amz-bucket-region": "eu-north-1"})

    gate.rule = rule
    assert S3Storage(f"s3://{bucket}-eu/exports").list("") == []
    lake.send([items.insert(id=1, name="a")])
    lake.sync()
    assert names(lake.merged("items")) == {1: "a"}
    assert len(gate.refused) == 2
    assert lake.store.storage.hadoop_settings["fs.s3a.endpoint.region"] == "eu-north-1"


def too_large(request):
    if "x-amz-copy-source" in request.headers and "partNumber" not in request.path:
        return refusal(400, "InvalidRequest")


def test_a_large_file_is_uploaded_and_copied_in_parts_under_the_key(moto, bucket, gate, monkeypatch):
    monkeypatch.setenv("AWS_SSE_KMS_KEY_ID", KMS_KEY)
    gate.rule = lambda request: kms_policy(request) or too_large(request)
    storage, data = S3Storage(f"s3://{bucket}/a b+é"), random.Random(1).randbytes((17 << 20) + 1)
    with storage.create("a") as file:
        file.write(data)
    storage.move("a", "b")
    assert (storage.read("a"), storage.read("b") == data) == (None, True)
    assert sum("x-amz-copy-source-range" in request.headers for request in gate.passed) == 3
    assert sum("uploads" in request.path for request in gate.passed) == 2

    gate.rule = lambda request: refusal(403, "AccessDenied") if "partNumber=2" in request.path else too_large(request)
    with pytest.raises(StorageOutage, match="AccessDenied"):
        storage.copy("b", "c")
    assert "Uploads" not in moto.client("s3").list_multipart_uploads(Bucket=bucket)


@platform
def test_every_write_of_a_lake_names_the_key(lake, items, gate, monkeypatch):
    gate.rule = kms_policy
    lake.table("items", mode="history", live=True)
    assert "AccessDenied" in lake.run("ingest", "--drain", status=1).err
    gate.refused.clear()
    monkeypatch.setenv("AWS_SSE_KMS_KEY_ID", KMS_KEY)
    for name in "ab":
        lake.send([items.update(id=id, name=name) for id in (1, 2)])
        lake.sync()
    lake.run("compact")
    lake.run("erase", "items", "--where", "id = 2", "--yes")
    assert names(lake.merged("items")) == names(lake.live("items")) == {1: "b"}
    assert gate.refused == []
    written = [request for request in gate.passed if request.creates_object]
    assert any(".checkpoint." in request.path for request in written)
    assert any("x-amz-copy-source" in request.headers for request in written)


@pytest.mark.parametrize(("algorithm", "key"), [("kms", ""), ("AES256", KMS_KEY)])
def test_an_encryption_that_cannot_be_is_refused(bucket, monkeypatch, algorithm, key):
    monkeypatch.setenv("AWS_SERVER_SIDE_ENCRYPTION", algorithm)
    monkeypatch.setenv("AWS_SSE_KMS_KEY_ID", key)
    with pytest.raises(UsageError, match=r"Set it to aws:kms"):
        S3Storage(f"s3://{bucket}/lake")


def test_a_query_never_mixes_a_replaced_file_with_its_old_footer(storage, bucket):
    eraser, connection = S3Storage(f"s3://{bucket}/lake"), duckdb.connect()
    assert write_numbers(eraser, "n.parquet", 1) == total(storage, connection)
    second = write_numbers(eraser, "n.parquet", 2)
    with pytest.raises(Exception, match="was replaced while it was read") as failure:
        total(storage, connection)
    assert isinstance(explained(failure.value), Unavailable)
    assert total(storage, connection) == second
    eraser.delete(["n.parquet"])
    with pytest.raises(duckdb.Error) as failure:
        total(storage, connection)
    assert is_failed_read(failure.value) and "Traceback" not in str(explained(failure.value))
    for seed in (3, 4):  # so small that it is kept whole
        small = write_numbers(eraser, "n.parquet", seed, rows=5)
        storage.list_tags("log")
        assert total(storage, connection) == small


def count(state):
    state.events += 1
    return FileChanges()


def test_the_copy_of_a_log_follows_a_rewrite_and_a_new_start(lake, gate):
    writer, reader = lake.raw("items"), lake.raw("items")
    writer.update(count)
    reader.refresh()
    gate.passed.clear()
    reader.refresh()
    assert len(gate.passed) == 1

    store, commit = writer.store, paths.delta_commit(writer.folder, 0)
    store.storage.rewrite(commit, store.read(commit).replace(b'events\\":1', b'events\\":7'))
    with pytest.raises(Conflict):
        reader.delta.commit(reader.state, [], DEFINITION)
    reader.refresh()
    assert reader.state.events == 7

    store.delete_folder(writer.folder)
    reader.refresh()
    assert reader.delta.version is None


@platform
def test_the_copy_of_a_log_starts_at_a_checkpoint_that_other_readers_find(lake, gate):
    writer, stalled = lake.raw("items"), lake.raw("items")
    writer.update(count)
    stalled.refresh()
    for _ in range(31):
        writer.update(count)
    assert writer.delta.column_names(3) == writer.delta.column_names(31) != []
    writer.delta.trim_log(2**62)
    with pytest.raises(Conflict):
        stalled.delta.commit(stalled.state, [], DEFINITION)
    stalled.update(count)
    store = writer.store
    gate.passed.clear()
    assert lake.raw("items").state.events == 33
    assert len(gate.passed) < 10
    assert delta_table(store, writer.folder).version() == 32

    store.delete_folder(writer.folder)
    lake.raw("items").update(count)
    writer.refresh()
    assert (writer.delta.version, writer.state.events) == (0, 1)


@platform
def test_a_batch_and_a_merge_keep_to_their_requests(lake, items, gate):
    counts = {}
    for name in "ab":
        lake.send([items.update(id=id, name=name) for id in range(100)])
        for command in (["ingest", "--drain"], ["merge"]):
            gate.passed.clear()
            lake.run(*command)
            counts[command[0]] = len(gate.passed)
    assert counts["ingest"] <= 38 and counts["merge"] <= 60, counts
