"""Only a known outage is tried again as one. Anything else stops its table, and `status` says so."""

import errno

import duckdb
import pyarrow as pa
import pytest
from deltalake.exceptions import DeltaError, SchemaMismatchError

from lakefeed.errors import StorageOutage, TableStopped, Unavailable, explained
from lakefeed.ingest.writing.writer import BatchWriter
from tests.support.events import Stream
from tests.support.faults.helpers import await_events, following
from tests.support.rig import eventually
from tests.transforms.test_mask import SECRET, assert_stored_nowhere


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), Unavailable),
        (OSError("When getting information for key 'a': AWS Error NETWORK_CONNECTION"), Unavailable),
        (DeltaError("Generic S3 error: error sending request"), Unavailable),
        (duckdb.IOException("IO Error: Could not write file: No space left on device"), Unavailable),
        (StorageOutage("s3://lake: SlowDown."), Unavailable),
        (ConnectionResetError(), Unavailable),
        (PermissionError(errno.EACCES, "Permission denied"), TableStopped),
        (OSError("Couldn't deserialize thrift: invalid TType"), TableStopped),
        (SchemaMismatchError("Field a not found in schema"), TableStopped),
        (pa.ArrowInvalid("offset overflow"), TableStopped),
        (duckdb.ConversionException("Could not convert string 'HTTP'"), TableStopped),
        (KeyError("id"), TableStopped),
    ],
)
def test_which_errors_are_outages(error, kind):
    assert isinstance(explained(error), kind)


def fail_commits(monkeypatch, error):
    """Of the table `items`. Returns the list of attempts."""
    commit, attempts = BatchWriter.commit, []

    def failing(writer, batch, *arguments, **options):
        if any(shape.origin.topic.endswith(".items") for shape in batch.shapes):
            attempts.append(batch)
            raise error
        return commit(writer, batch, *arguments, **options)

    monkeypatch.setattr(BatchWriter, "commit", failing)
    return attempts


def status_of(rig, name):
    return rig.run("status", "--json", "--table", name, status=None).json["tables"][0]


@pytest.mark.parametrize("mask", [None, {"drop": "name"}])
def test_an_unexpected_exception_stops_its_table_alone(rig, items, monkeypatch, mask):
    other = Stream("other")
    rig.table("other", topics=[other.topic])
    rig.table("items", mask=mask)
    rig.send([items.insert(id=1, name=SECRET), other.insert(id=1)])
    with monkeypatch.context() as patch:
        attempts = fail_commits(patch, OverflowError(f"{SECRET} is too large"))
        assert "OverflowError" in rig.run("ingest", "--drain", status=1).err
    assert len(attempts) == 1
    status = status_of(rig, "items")
    assert status["state"] == "stopped" and "OverflowError" in status["cause"] and status["fix"]
    assert status_of(rig, "other")["state"] == "ok"
    if mask:
        assert_stored_nowhere(rig, SECRET)

    rig.run("ingest", "--drain")
    assert status_of(rig, "items")["state"] == "ok"


def test_an_outage_that_lasts_shows_in_status_until_it_ends(rig, items, monkeypatch):
    rig.send([items.insert(id=1, name="a")])
    fail_commits(monkeypatch, OSError(errno.EIO, "Input/output error"))
    with following(rig):
        eventually((rig.folder / "lake/state/items/outage.json").exists, "the note")
        status = status_of(rig, "items")
        assert status["state"] == "waiting" and "Input/output error" in status["cause"]
        monkeypatch.undo()
        await_events(rig, 1)
    assert status_of(rig, "items")["state"] == "ok"


def test_a_merged_file_that_was_deleted_is_no_outage_and_a_reset_mends_it(rig):
    items = Stream()
    rig.table("items", topics=[items.topic])
    rig.send([items.insert(id=1)])
    rig.sync()
    next((rig.folder / "lake/merged/items").glob("v-*/*.parquet")).unlink()
    rig.send([items.insert(id=2)])
    rig.run("ingest", "--drain")
    assert ".parquet is gone. Restore it" in rig.run("merge", status=1).err
    rig.run("reset", "items", "--yes")
    rig.sync()
    assert set(rig.merged("items")) == {1, 2}
