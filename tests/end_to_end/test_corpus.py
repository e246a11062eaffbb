"""Real captures end on the database's rows."""

import pytest

from tests.support.corpus import EXACT, Case

REFUSED = {"postgres-keyless": "primary_key", "postgres-toast-key-change": "REPLICA IDENTITY"}
RIGHT = [name for name in EXACT if name not in REFUSED]


@pytest.mark.parametrize("name", RIGHT)
def test_in_one_batch(rig, name):
    case = Case(name).set_up(rig)
    rig.send(case.records)
    rig.run("ingest", "--drain")
    for table in case.tables:
        case.assert_equals(table, rig.query(f'FROM "{table}"'))
    rig.run("merge")
    for table in case.tables:
        case.assert_equals(table, rig.delta("merged", table))


@pytest.mark.parametrize("name", RIGHT)
def test_in_slices_with_compactions_and_merges_between(rig, name):
    case = Case(name).set_up(rig)
    for records in case.slices(5):
        rig.run("merge")
        rig.send(records)
        rig.run("ingest", "--drain")
        rig.run("compact")
    for table in case.tables:
        case.assert_equals(table, rig.query(f'FROM "{table}"'))
    rig.run("merge")
    for table in case.tables:
        case.assert_equals(table, rig.delta("merged", table))


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_right_is_refused_with_its_cause(rig, name):
    rig.send(Case(name).set_up(rig).records)
    results = [rig.run("ingest", "--drain", status=None), rig.run("merge", status=None)]
    assert any(result.status == 1 and REFUSED[name] in result.err for result in results)
