"""Spark reads Oracle's streams as DuckDB does."""

import pytest

from tests.connectors.oracle.built import records
from tests.connectors.oracle.test_streams import ROWS

pytestmark = pytest.mark.long


def test_spark_merges_and_stops_alike(rig, spark):
    rig.send(records("logged") + records("kinds-string") + records("lobs not enabled"))
    rig.table("items", topics=["erp.SHOP.ITEMS"], mode="history")
    rig.table("kinds", topics=["erp.SHOP.KINDS"], debezium={"binary.handling.mode": "hex"})
    rig.table("docs", topics=["erp.SHOP.DOCS"])
    rig.run("ingest", "--drain")
    in_duckdb = rig.live("kinds", "ID")
    assert "lob.enabled=true" in rig.run("merge", "--engine", "spark", status=1).err
    assert rig.merged("items", "ID") == {row["ID"]: row for row in ROWS["logged"]}
    numbers = ("ID", "FREE", "RATIO", "BIG", "MILLIONS")
    in_spark = rig.merged("kinds", "ID")
    assert in_spark.keys() == {"1", "100"}
    assert all(in_spark[key][name] == in_duckdb[key][name] for key in in_spark for name in numbers)
