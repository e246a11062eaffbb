"""What an object store adds to the contract: lost replies, outages, the count of requests, and leases."""

import pytest

from lakefeed.errors import LakefeedError, StorageOutage, UsageError
from lakefeed.storage.base import LockTaken
from lakefeed.storage.lease import LeaseTiming
from lakefeed.storage.s3 import S3Storage
from tests.servers.base import HOST, free_port
from tests.support.faults.helpers import GO_ON
from tests.support.rig import eventually


@pytest.fixture
def storage(bucket, proxy):
    return S3Storage(f"s3://{bucket}/lake")


def test_a_conditional_write_whose_reply_was_lost_still_counts(storage, proxy):
    proxy.put_statuses = [503]
    assert storage.write_if_absent("commit", b"mine")
    assert proxy.methods == ["PUT", "PUT", "GET"]


def test_a_store_that_does_not_implement_conditional_writes_is_refused(storage, proxy):
    proxy.put_statuses = [501] * 3
    with pytest.raises(LakefeedError, match=r"does not honour conditional writes \(If-None-Match\)"):
        storage.require_conditional_writes(".check-1")


def test_each_call_takes_one_request(storage, proxy):
    storage.write("a", b"1")
    storage.write_if_absent("b", b"1")
    storage.copy("a", "c")
    with storage.create("d") as file:
        file.write(b"1")
    storage.read("a")
    storage.read("missing")
    storage.delete(["a", "b", "c", "d"])
    assert proxy.methods == ["PUT"] * 4 + ["GET"] * 2 + ["POST"]


def test_the_empty_objects_that_hadoop_leaves_for_folders_are_no_files(storage, moto, bucket):
    for key in ("lake/t/", "lake/t/_temporary/", "lake/t/_SUCCESS"):
        moto.client("s3").put_object(Bucket=bucket, Key=key, Body=b"")
    assert [file.path for file in storage.list("t")] == ["t/_SUCCESS"]


@pytest.mark.parametrize(("fault", "cause"), [("bucket", "NoSuchBucket"), ("server", f"{HOST}.*Connection refused")])
def test_an_outage_is_no_missing_file_and_reads_the_same_each_time(bucket, monkeypatch, fault, cause):
    if fault == "server":
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{free_port()}")
    storage, messages = S3Storage("s3://no-such-bucket/lake"), set()
    for path in ("a", "b"):
        with pytest.raises(StorageOutage, match=f"s3://no-such-bucket: .*{cause}") as failure:
            storage.read(path)
        messages.add(str(failure.value))
    assert len(messages) == 1


@pytest.mark.parametrize("prefix", ["a//b", "a/../b", "a\tb"])
def test_a_prefix_that_the_clients_cannot_address_is_refused(bucket, prefix):
    with pytest.raises(UsageError, match="in its prefix"):
        S3Storage(f"s3://{bucket}/{prefix}")


def test_an_abandoned_lease_is_taken_over_and_a_renewed_one_is_not(bucket):
    storage = S3Storage(f"s3://{bucket}/lake", LeaseTiming(renew_seconds=0.2, valid_seconds=60))
    storage.write("target/lease.json", b'["a killed process", ""]')
    with storage.lock("target", GO_ON) as is_still_held:
        with pytest.raises(LockTaken), storage.lock("target", GO_ON):
            pass
        assert is_still_held()
    assert not storage.is_locked("target")


def test_a_holder_notices_that_its_lease_was_taken_over_and_does_not_release_it(bucket, proxy):
    storage, successor = S3Storage(f"s3://{bucket}/lake", LeaseTiming(0.02, valid_seconds=600)), b'["successor", ""]'
    with storage.lock("target", GO_ON) as is_still_held:
        storage.write("target/lease.json", successor)
        eventually(lambda: not is_still_held())
    assert storage.read("target/lease.json") == successor
