"""A lake on S3, with Moto and SeaweedFS in its place."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from lakefeed import clock
from lakefeed.lake.raw import FileChanges
from tests.servers import packages
from tests.servers.s3 import Moto, SeaweedFS
from tests.servers.spark import QUICK_JVM
from tests.support.faults.helpers import DAY, await_events, following, names, offsets
from tests.support.rig import Record, eventually
from tests.support.s3_gate import KMS_KEY, gate_before, kms_policy


@pytest.fixture(scope="module", params=[Moto, pytest.param(SeaweedFS, marks=pytest.mark.platform)])
def moto(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(autouse=True)
def bucket(rig, moto, monkeypatch):
    name = uuid4().hex
    moto.client("s3").create_bucket(Bucket=name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto.url)
    rig.configure(lake=f"s3://{name}/a/lake")
    return name


def test_every_command(rig, items, moto, bucket, monkeypatch):
    rig.configure(compact={"keep_versions": "0s"}, merge={"file_rows": 2})
    rig.send([items.insert(id=1, name="a"), Record(items.topic, b"{}", b"junk")])
    rig.run("ingest", "--drain")
    export = rig.folder / "items.csv"
    export.write_text("id,name\n" + "".join(f"{id},a\n" for id in range(1, 9)))
    rig.run("snapshot", "items", "--from", export, "--taken-at", "2026-03-01T12:00:01Z")
    assert rig.run("dlq", "list", "--json").json[0]["count"] == 1
    rig.run("dlq", "replay")
    rig.run("dlq", "dismiss")
    loaded = dict.fromkeys(range(1, 9), "a")

    items.now += DAY
    with following(rig):
        events = rig.raw("items").state.events
        rig.send([items.update(id=1, name="b")])
        await_events(rig, events + 1)
    rig.run("merge", "--date", "2026-03-01")
    rig.run("merge")
    assert names(rig.merged("items")) == names(rig.live("items")) == loaded | {1: "b"}
    rig.run("rollback", "--to", "2026-03-01")
    assert names(rig.merged("items")) == loaded
    rig.run("merge")
    [status] = rig.run("status", "--json").json["tables"]
    assert (status["table"], status["state"], status["rows"], status["lag"]) == ("items", "ok", 8, 0)

    present = clock.now_ms
    monkeypatch.setattr(clock, "now_ms", lambda: present() + 8 * DAY)
    assert rig.run("compact", "--json").json[0]["deleted_files"] > 0
    assert rig.store.list("raw/items/day=2026-03-01") == []
    assert names(rig.live("items")) == loaded | {1: "b"}

    rig.run("reset", "items", "--yes")
    rig.sync()
    assert names(rig.merged("items")) == {1: "b"}
    rig.run("drop", "items", "--yes")
    left = [item["Key"] for item in moto.client("s3").list_objects_v2(Bucket=bucket)["Contents"]]
    assert left == ["a/lake/lakefeed.json", "a/lake/state/items/dropped.json"]


def test_concurrent_writers_lose_no_commit(rig, items):
    def count(state):
        state.events += 1
        return FileChanges()

    def write(raw):
        for _ in range(9):
            raw.update(count)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, [rig.raw("items") for _ in range(3)]))
    assert rig.raw("items").state.events == 27


@pytest.mark.parametrize("moto", [Moto], indirect=True)  # which takes any key
def test_a_profile_gives_endpoint_and_credentials_that_are_renewed(rig, items, moto, monkeypatch):
    soon = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()  # so near that each use renews them

    def issue(key):
        keys = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "s", "SessionToken": "t", "Expiration": soon}
        (rig.folder / "keys.json").write_text(json.dumps(keys))

    (rig.folder / "aws").write_text(
        f"[profile lake]\nendpoint_url = {moto.url}\ncredential_process = cat {rig.folder / 'keys.json'}\n"
    )
    for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(rig.folder / "aws"))
    monkeypatch.setenv("AWS_PROFILE", "lake")
    issue("first")
    store = rig.store
    clients = store.storage.filesystem, store.storage.client
    issue("second")
    settings = store.storage.client.config
    assert (settings["access_key_id"], settings["endpoint"]) == ("second", moto.url)
    assert store.storage.filesystem is not clients[0] and store.storage.client is not clients[1]

    rig.send([items.insert(id=1, name="a")])
    rig.sync()
    assert offsets(rig) == [0]


def test_a_missing_bucket_is_named(rig, items):
    rig.configure(lake="s3://no-such-bucket/lake")
    error = rig.run("merge", status=1).err
    assert "s3://no-such-bucket" in error and "NoSuchBucket" in error


def test_a_merge_copies_no_untouched_file(rig, items):
    def data_files():
        return [entry for entry in rig.store.list("merged/items") if "/v-" in entry.path and "/part-" in entry.path]

    rig.configure(merge={"file_rows": 2})
    rig.send([items.insert(id=id, name="a") for id in range(8)])
    rig.sync()
    rig.send([items.update(id=7, name="b")])
    rig.sync()
    assert len(data_files()) == 5
    assert names(rig.merged("items")) == dict.fromkeys(range(7), "a") | {7: "b"}


@pytest.mark.platform
@pytest.mark.parametrize("moto", [SeaweedFS], indirect=True)
def test_a_running_ingest_outlasts_a_crash_of_the_store(rig, items, moto):
    rig.configure(ingest={"interval": "100ms"})
    rig.table("items", live=True)
    rig.send([items.insert(id=1, name="a")])
    ingest = rig.start("ingest")
    await_events(rig, 1)
    moto.kill()
    rig.send([items.update(id=1, name="b"), items.insert(id=2, name="c")])
    eventually(lambda: "Connection refused" in ingest.log.read_text(), "the outage in the log")
    assert "cannot reach" in rig.run("merge", status=1).err
    moto.start()
    await_events(rig, 3)
    rig.run("merge")
    assert names(rig.merged("items")) == names(rig.live("items")) == {1: "b", 2: "c"}
    assert ingest.poll() is None and "Traceback" not in ingest.log.read_text()


@pytest.mark.platform
def test_spark_merges_through_s3a(rig, items, moto, monkeypatch):
    """On Moto, behind a policy that demands a KMS key. SeaweedFS has no KMS here, and checks the signatures."""
    spark = {
        "spark.driver.extraClassPath": f"{packages.jars('hadoop-aws')}/*",
        "spark.driver.extraJavaOptions": QUICK_JVM,
        "spark.sql.shuffle.partitions": "1",
        "spark.hadoop.fs.s3a.aws.credentials.provider": (
            "software.amazon.awssdk.auth.credentials.EnvironmentVariableCredentialsProvider"
        ),
    }
    rig.configure(spark={"master": "local[1]", "conf": spark})
    with gate_before(moto.url) as gate:
        if not isinstance(moto, SeaweedFS):
            gate.rule = kms_policy
            monkeypatch.setenv("AWS_ENDPOINT_URL", gate.url)
            monkeypatch.setenv("AWS_SSE_KMS_KEY_ID", KMS_KEY)
        rig.send([items.insert(id=id, name="a") for id in (1, 2, 3)])
        rig.sync()
        rig.send([items.update(id=1, name="b"), items.delete(id=2)])
        rig.run("ingest", "--drain")
        rig.table("items", engine="spark")
        merge = rig.start("merge", env={"JAVA_HOME": str(packages.java().resolve().parents[1])})
        assert merge.wait() == 0, merge.log.read_text()
        assert names(rig.merged("items")) == {1: "b", 3: "a"}
        assert any(".snappy." in file.path or "-c000" in file.path for file in rig.store.list("merged/items"))
        assert gate.refused == []
