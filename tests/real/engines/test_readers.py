"""Every engine reads the database's rows, whichever engine wrote them."""

import pytest

from tests.real.engines.readers import LIVE, STORED
from tests.support.corpus import EXACT, Case

RENAMES = {"unit.price": "unit_price", "a,b;c=d": "abcd"}
REFUSED = ("postgres-keyless", "postgres-toast-key-change")
IN_CI = ["mysql-types", "postgres-types", "mysql-schema-change", "postgres-schema-change"]


def run_case(rig, readers, name, engines, stored=STORED):
    """A merge for each slice of the events. The views are read before the last, and the tables after it."""
    case = Case(name).set_up(rig)
    if "odd_names" in case.tables:
        rig.table("odd_names", renames=RENAMES)
    for at, (records, engine) in enumerate(zip(case.slices(len(engines)), engines, strict=True), 1):
        rig.send(records)
        rig.run("ingest", "--drain")
        if at == len(engines):
            assert not [d for r in LIVE for t in case.tables for d in readers.differences(r, case, t, RENAMES)]
        rig.run("merge", "--engine", engine)
    assert not [d for r in stored for t in case.tables for d in readers.differences(r, case, t, RENAMES)]


@pytest.mark.parametrize("name", IN_CI)
def test_five_readers_and_both_views(rig, readers, name):
    run_case(rig, readers, name, ["duckdb", "duckdb"])


@pytest.mark.parametrize("name", IN_CI)
def test_five_readers_on_what_spark_wrote(rig, readers, name):
    run_case(rig, readers, name, ["duckdb", "spark"])


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name in EXACT if name not in REFUSED])
def test_every_case_with_engines_alternating(rig, readers, name):
    run_case(rig, readers, name, ["spark", "duckdb", "spark"], ["trino-hive"])
