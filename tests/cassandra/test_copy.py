"""The files in captured/ were written by cqlsh 6.2 from Cassandra 5.0."""

import datetime as dt
import gzip
from pathlib import Path

import pytest

from tests.cassandra.messages import Connector

CAPTURED = Path(__file__).parent / "captured"
DEFAULT, HEADER = CAPTURED / "copy-default.csv", CAPTURED / "copy-header.csv"
EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
FULL = {
    "id": 1,
    "day": dt.date(2024, 2, 29),
    "z_static": "s",
    "note": 'a, "b" \\ c\nd\té',
    "amount": "-1234567890123456789012345678901234567890.50",
    "at": dt.datetime(2031, 4, 5, 6, 7, 8, 123000, dt.UTC),
    "flag": True,
    "bytes": b"\0\xff",
    "ratio": 1.5e-10,
    "span": "12mo2d10800004000000ns",
    "clock": "01:02:03.000000004",
    "ip": "::1",
    "items": ["it's", "a, b]", "\\n", ""],
    "scores": [("10.0.0.1", EPOCH), ("2001:db8::1", EPOCH + dt.timedelta(seconds=1.5))],
    "pair": {"field_0": 1, "field_1": "t", "field_2": dt.date(2020, 1, 2)},
    "home": {"name": "x: y}", "zip": None},
    "ids": ["00000000-0000-4000-8000-000000000001"],
}


@pytest.fixture
def load(rig):
    rig.table("copied", topics=["app.ks.copied"], ddl=str(CAPTURED / "copy.cql"))

    def run(path, *options, at="2025-01-01T00:00Z", status=0):
        return rig.run("snapshot", "copied", "--from", path, "--taken-at", at, *options, status=status)

    return run


@pytest.mark.parametrize(("path", "null", "empty"), [(HEADER, "<null>", ""), (DEFAULT, "", None)])
def test_what_cqlsh_wrote_is_loaded(rig, load, path, null, empty):
    assert "1 dead letters" in load(path, "--null", null).err  # a partition with no rows
    rig.run("merge")
    nulls = dict.fromkeys(FULL)
    assert rig.merged("copied") == {
        1: FULL,
        2: nulls | {"id": 2, "day": dt.date(2024, 3, 1), "note": empty, "bytes": b""},
        3: nulls | {"id": 3, "day": dt.date(2024, 3, 2)},
    }


def test_changes_from_after_an_export_go_on_top_and_an_older_export_is_refused(rig, load, tmp_path):
    connector = Connector("legacy", "app.ks.copied", ["id", "day"], ["note"])
    rig.send([connector.update([1, 19782], 5, {"note": "later"}), connector.delete([3, 19784], 5)])
    rig.sync()
    (tmp_path / "copy.gz").write_bytes(gzip.compress(HEADER.read_bytes()))
    load(tmp_path / "copy.gz", "--null", "<null>")
    rig.table("copied", retain="0s")
    rig.run("compact")  # the changes are merged, and still needed
    rig.run("merge")
    rows = rig.merged("copied")
    assert (sorted(rows), rows[1]) == ([1, 2], FULL | {"note": "later"})
    assert "newer" in load(HEADER, "--null", "<null>", at="2024-01-01T00:00Z", status=1).err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,day,note\n1,2024-01-01,\n", "line 2: note is empty"),
        ("id,day,note\n1,2024-01-01\n", "line 2: it has 2 values for 3 columns"),
        ("", "is empty"),
        ("id,day,colour\n", "no column 'colour'"),
        ("id,day,at\n1,2024-01-01,2024-01-01 00:00:00\n", "no offset"),
        ("id,day,items\n1,2024-01-01,['a'\n", "in items does not fit list<text>"),
        ('id,day,note\n1,2024-01-01,"cut off', "line 2"),
        ("id,day\n4294967296,2024-01-01\n", "in id does not fit int"),
    ],
)
def test_a_doubtful_file_loads_nothing(rig, load, tmp_path, text, message):
    (tmp_path / "bad.csv").write_text(text)
    assert message in load(tmp_path / "bad.csv", status=1).err
    assert not rig.raw("copied").exists
