"""Every engine reads the database's rows, whichever engine wrote them."""

import pytest

from tests.end_to_end.test_corpus import REFUSED
from tests.real.engines.readers import LIVE, STORED
from tests.support.corpus import EXACT, Case

RENAMES = {"order total": "order_total", "amount (net)": "net", "unit.price": "unit_price", "a,b;c=d": "abcd"}
LONG = pytest.mark.long


def run_case(rig, readers, name, engines, live, stored):
    """A merge for each slice of the events. The views are read before the last, and the tables after it."""
    case = Case(name).set_up(rig)
    if "odd_names" in case.tables:
        rig.table("odd_names", renames=RENAMES)
    for at, (records, engine) in enumerate(zip(case.slices(len(engines)), engines, strict=True), 1):
        rig.send(records)
        rig.run("ingest", "--drain")
        if at == len(engines):
            assert not [d for r in live for t in case.tables for d in readers.differences(r, case, t, RENAMES)]
        rig.run("merge", "--engine", engine)
    assert not [d for r in stored for t in case.tables for d in readers.differences(r, case, t, RENAMES)]


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        ("mysql-types", "duckdb"),
        ("postgres-types", "spark"),
        pytest.param("mysql-types", "spark", marks=LONG),
        pytest.param("postgres-types", "duckdb", marks=LONG),
    ],
)
def test_five_readers_on_every_type(rig, readers, name, engine):
    run_case(rig, readers, name, [engine], (), STORED)


@pytest.mark.parametrize(("name", "engine"), [("mysql-schema-change", "spark"), ("postgres-schema-change", "duckdb")])
def test_five_readers_and_both_views_after_schema_changes(rig, readers, name, engine):
    run_case(rig, readers, name, ["duckdb", engine], LIVE, STORED)


@LONG
@pytest.mark.parametrize("name", [name for name in EXACT if name not in REFUSED])
def test_both_views_on_every_case_with_engines_alternating(rig, readers, name):
    run_case(rig, readers, name, ["spark", "duckdb", "spark"], LIVE, ["trino-hive"])
