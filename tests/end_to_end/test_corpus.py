"""Real captures end on the database's rows."""

import pytest

from tests.support.corpus import EXACT, Case
from tests.support.feed import Follower
from tests.support.rig import source_columns

REFUSED = ("postgres-keyless", "postgres-toast-key-change")
RIGHT = [name for name in EXACT if name not in REFUSED]
# Slices are slow, and these captures differ little from another. `make corpus` slices them too.
VARIANTS = ("-avro", "-schemaless", "-modes", "-shop", "-restart", "-failback", "-replica-switch", "-clock-step")
VARIANTS += ("mysql-history", "mysql-restart-cut", "mysql-shop-flattened", "postgres-truncate", "postgres-types")
SLICED = [pytest.param(name, marks=[pytest.mark.long] if name.endswith(VARIANTS) else []) for name in RIGHT]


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


@pytest.mark.parametrize("name", SLICED)
def test_in_slices_with_compactions_and_merges_between(rig, name):
    """A capture has only its last rows. Before those, a live table must have the rows that the next merge gives."""
    case = Case(name).set_up(rig, live=True)
    feeds = {
        table: [Follower(rig.store, f"{layer}/{table}", spec["primary_key"]) for layer in ("live", "merged")]
        for table, spec in case.tables.items()
    }
    rig.run("merge")
    for records in case.slices(5):
        rig.send(records)
        rig.run("ingest", "--drain")
        published = {table: live.follow() for table, (live, _) in feeds.items()}
        rig.run("compact")
        if records[-1] is case.records[-1]:
            for table in case.tables:
                case.assert_equals(table, published[table])
                case.assert_equals(table, rig.query(f'FROM "{table}"'))
        rig.run("merge")
        for table, (_, merged) in feeds.items():
            assert _rows(published[table]) == _rows(merged.follow()), table
    for table, followers in feeds.items():
        for follower in followers:
            case.assert_equals(table, follower.follow())


def _rows(table):
    return sorted(map(repr, source_columns(table).to_pylist()))


def test_a_table_without_a_key_stops_ingest_and_stores_nothing(rig):
    rig.send(Case("postgres-keyless").set_up(rig).records)
    assert "primary_key" in rig.run("ingest", "--drain", status=1).err
    assert rig.raw("visits").state.events == 0


def test_a_toast_value_that_a_key_update_hid_stops_the_merge_and_queries(rig):
    rig.send(Case("postgres-toast-key-change").set_up(rig).records)
    rig.run("ingest", "--drain")
    assert "REPLICA IDENTITY" in rig.run("merge", status=1).err
    assert "REPLICA IDENTITY" in rig.run("query", "FROM articles", status=1).err
    assert not list((rig.folder / "lake/merged").glob("*/_delta_log/*.json"))
