"""Where a lake or an export may be, and the tokens that reach it."""

import sys
from datetime import UTC, datetime, timedelta

import pytest

from lakefeed import clock
from lakefeed.errors import StorageOutage, UsageError, redact
from lakefeed.storage.schemes import open_storage
from lakefeed.storage.tokens import RenewedToken, Token
from tests.support.faults.helpers import names
from tests.support.rig import eventually


def test_oss_is_refused_with_the_reason(rig, items):
    rig.configure(lake="oss://bucket/lake")
    assert "x-oss-forbid-overwrite" in rig.run("status", status=2).err


def test_a_missing_driver_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "lakefeed.storage.google", None)
    with pytest.raises(UsageError, match=r"lakefeed\[gcs\]"):
        open_storage("gs://bucket")


def test_a_token_is_kept_and_masked_until_it_expires():
    fetched = []

    def fetch():
        fetched.append(Token(f"dummy-token-{len(fetched)}", datetime.now(UTC) + timedelta(seconds=0.2)))
        if len(fetched) > 1:
            raise StorageOutage("no token")
        return fetched[-1]

    token = RenewedToken(fetch)
    assert token.current() == token.current() and redact(fetched[0].value) == "***"
    eventually(lambda: datetime.now(UTC) > fetched[0].expires_at)
    with pytest.raises(StorageOutage):
        token.current()


@pytest.mark.wide
def test_an_export_is_read_from_a_bucket(rig, items, bucket):
    rig.table("items", snapshot="required")
    rig.send([items.insert(id=1, name="a")])
    rig.run("ingest", "--drain")
    files = {
        "good/name=x/0.csv": b"id\n7\n",
        "good/_SUCCESS": b"",
        "one.csv": b"id,name\n8,y\n",
        "bad.csv": b"name\nz\n",
    }
    for path, content in files.items():
        open_storage(f"s3://{bucket}").write(path, content)

    def load(path, status=0, later_ms=0):
        taken = clock.iso(clock.now_ms() + later_ms)
        return rig.run("snapshot", "items", "--from", f"s3://{bucket}/{path}", "--taken-at", taken, status=status)

    assert "does not exist" in load("goo", status=2).err
    assert f"s3://{bucket}/bad.csv" in load("bad.csv", status=None).err
    assert "is older than --taken-at" in load("good", later_ms=30_000).err
    assert names(rig.live("items"))[7] == "x"
    load("one.csv")
    assert names(rig.live("items"))[8] == "y"
