"""Spark and Trino judge a null that may be an unchanged TOAST value as DuckDB does."""

import pytest

from tests.real.engines.readers import LIVE
from tests.support.toast import FLOATS, LARGE, SMALL, Toasted, array

# Each has a size rule of its own: the field, and a small value.
OTHER_KINDS = {
    "strings": (array("string"), ["1.5"]),
    "number": ({"type": "struct", "name": "io.debezium.data.VariableScaleDecimal"}, {"scale": 0, "value": "AQ=="}),
    "bits": ({"type": "bytes", "name": "io.debezium.data.Bits", "parameters": {"length": "2147483647"}}, "AQ=="),
}


def test_views_and_the_spark_engine_keep_null_or_stop_alike(rig, readers):
    items = Toasted()
    items.columns |= {"kept": FLOATS | {"optional": False}} | {name: kind[0] for name, kind in OTHER_KINDS.items()}
    small = {"v": SMALL} | {name: kind[1] for name, kind in OTHER_KINDS.items()}
    rig.table("items", topics=[items.topic], snapshot="none", engine="spark")
    rig.send([items.insert(id=1, kept=LARGE, **small), items.insert(id=3, kept=SMALL, v=LARGE)])
    rig.sync()

    # Row 1's earlier values are merged, and row 2's are in raw.
    rig.send([items.insert(id=2, kept=LARGE, **small), items.update(id=1, n=1), items.update(id=2, n=1)])
    rig.run("ingest", "--drain")
    expected = rig.live("items")
    for id in (1, 2):
        assert expected[id] == {"id": id, "n": 1, "v": None, "kept": LARGE} | dict.fromkeys(OTHER_KINDS)
    for reader in LIVE:
        assert readers.by_key(reader, "items") == expected, reader
    rig.run("merge")
    assert rig.merged("items") == expected

    rig.send([items.update(id=3, n=1, kept=SMALL)])
    rig.run("ingest", "--drain")
    for reader in LIVE:
        with pytest.raises(Exception, match="sent as null"):
            readers.rows(reader, "items")
    assert "null in column 'v'" in rig.run("merge", status=1).err
