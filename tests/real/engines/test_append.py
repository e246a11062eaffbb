"""`mode: append` on Spark and in the live views."""

import pytest

from tests.real.engines.readers import LIVE
from tests.support.keyless import KeylessStream, letters


def test_views_and_the_spark_engine_count_each_equal_row_once(rig, readers):
    stream = KeylessStream()
    rig.table("items", topics=[stream.topic], mode="append", engine="spark")
    rig.send(stream.read("aa") + (sent := stream.statement("aab") + stream.inserts("b")))
    rig.sync()
    rig.send(stream.again(sent) + stream.again(stream.inserts("a")))
    rig.run("ingest", "--drain")
    for reader in LIVE:
        assert "".join(sorted(row["v"] for row in readers.rows(reader, "items"))) == "aaaaabb", reader
    rig.run("merge")
    assert letters(rig.delta("merged", "items")) == "aaaaabb"

    rig.configure(metastore=None)  # so the view is not renewed
    rig.send(stream.read("aaaaabb"))
    rig.run("ingest", "--drain")
    for reader in LIVE:
        with pytest.raises(Exception, match="does not know yet"):
            readers.rows(reader, "items")
