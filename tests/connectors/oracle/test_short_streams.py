"""Short streams with a bare config give the rows that the database has."""

import pytest

from tests.connectors.oracle.written import FIELDS, TOPIC, UNAVAILABLE, Connector, row

WITH_LOB = [("ID", "NUMBER", 9, 0), ("NAME", "CLOB", 4000), ("QTY", "NUMBER", 9, 0)]
long = pytest.mark.long


def merged(rig, *batches, **settings):
    rig.table("t", topics=[TOPIC], **settings)
    for batch in batches:
        rig.send(batch)
        rig.sync()
    return sorted(rig.merged("t", "ID").values(), key=lambda own: own["ID"])


def stop(rig, batch):
    rig.table("t", topics=[TOPIC])
    rig.send(batch)
    rig.run("ingest", "--drain")
    return rig.run("merge", status=1).err


@pytest.mark.parametrize("version", ["2.5.0.Final", pytest.param("3.0.8.Final", marks=long)])
def test_half_a_transaction_that_is_sent_again_changes_nothing(rig, version):
    change = Connector(version=version, first_scn=2**53).change

    def transaction():
        yield change("c", None, row(1, "a", 1), 10, 20, ts_ms=5000)
        for qty in (2, 3):
            yield change("u", row(1, "a", qty - 1), row(1, "a", qty), 10 + qty, 20, ts_ms=5000)

    assert merged(rig, list(transaction()), list(transaction())[:2]) == [row(1, "a", 3)]


@long
@pytest.mark.parametrize("version", ["2.5.0.Final", "3.0.8.Final"])
def test_changes_that_share_an_scn_are_no_repeats(rig, version):
    change = Connector(version=version).change
    shifted = [change("c", None, row(1, "a", 1), 5, 6), change("c", None, row(2, "b", 1), 5, 6)]
    for id, name in ((2, "b"), (1, "a")):
        shifted += [change("d", row(id, name, 1), None, 9, 20), change("c", None, row(id + 1, name, 1), 9, 20)]
    shifted.append(change("u", row(2, "a", 1), row(2, "a", 2), 9, 20))
    assert merged(rig, shifted) == [row(2, "a", 2), row(3, "b", 1)]


def test_an_update_without_its_old_row_may_empty_a_column(rig):
    change = Connector().change
    changes = [change("c", None, row(1, "a", 1), 10, 11), change("u", None, row(1, ""), 12, 13)]
    assert merged(rig, changes) == [row(1, "")]


def test_one_lob_with_a_value_shows_that_an_empty_one_is_real(rig):
    connector = Connector()
    changes = [connector.statement("CREATE TABLE items (id NUMBER(9), name CLOB)", 1, "CREATE", WITH_LOB)]
    changes += [connector.change("c", None, own, 10, 11) for own in (row(1, "long"), row(2, None, 1234567890))]
    assert merged(rig, changes) == [row(1, "long"), row(2, None, 1234567890)]


@long
def test_a_snapshot_without_any_lob_stops_the_table(rig):
    connector = Connector()
    created = connector.statement(
        "CREATE TABLE items (id NUMBER(9), name CLOB)", 1, "CREATE", WITH_LOB, snapshot="true"
    )
    assert "lob.enabled=true" in stop(rig, [created, connector.change("r", None, row(1), 1, snapshot="last")])


def test_an_update_that_its_batch_bears_out_is_a_whole_row(rig):
    change = Connector().change
    changes = [change("c", None, row(1, None, 1), 10, 11)]
    changes += [change("u", row(1, None, qty - 1), row(1, None, qty), 10 * qty, 10 * qty + 1) for qty in (2, 3)]
    assert merged(rig, changes) == [row(1, None, 3)]
    assert not rig.raw("t").state.partial


@long
def test_a_null_that_was_not_logged_stops_the_table_after_a_merge(rig):
    change = Connector().change
    merged(rig, [change("c", None, row(1, "a", 1), 10, 11)])
    updates = [change("u", row(1, None, qty - 1), row(1, None, qty), 10 * qty, 10 * qty + 1) for qty in (2, 3)]
    assert "column 'NAME'" in stop(rig, updates)


@long
@pytest.mark.parametrize("settings", [{}, {"live": True}, {"mode": "history"}])
def test_a_first_placeholder_may_come_long_after_the_first_blank(rig, settings):
    change = Connector([*FIELDS, FIELDS[2] | {"field": "N"}]).change

    def counted(name, n):
        return row(1, name) | {"N": n}

    batches = [[change("c", None, counted("long", 1), 10, 11)]]
    for n, name in ((2, "long"), (3, UNAVAILABLE)):
        batches.append([change("u", counted(name, n - 1), counted(name, n), 10 * n, 10 * n + 1)])
    assert merged(rig, *batches, **settings) == [counted("long", 3)]
    if "mode" in settings:
        assert rig.delta("history", "t")["NAME"].to_pylist() == ["long"] * 3


@pytest.mark.parametrize("partitions", [1, pytest.param(2, marks=long)])
def test_a_lob_follows_its_row_to_another_key(rig, partitions):
    change = Connector(partitions=partitions).change
    rig.create_topic(TOPIC, partitions)
    first = [change("c", None, row(id, f"long {id}", 1), 10 + id, 20) for id in (1, 2)]
    first.append(change("u", row(1, UNAVAILABLE, 1), row(1, UNAVAILABLE, 2), 21, 22))
    moves = []
    for at, (old, new, qty) in enumerate([(2, 3, 1), (1, 2, 2), (3, 4, 1)], 1):
        source = {"txSeq": at} if partitions > 1 else {}
        moves += [
            change("d", row(old, UNAVAILABLE, qty), None, 30, 31, (("__debezium.newkey", b"{}"),), **source),
            change("c", None, row(new, UNAVAILABLE, qty), 30, 31, (("__debezium.oldkey", b"{}"),), **source),
        ]
    assert merged(rig, *([first, moves] if partitions > 1 else [first + moves])) == [
        row(2, "long 1", 2),
        row(4, "long 2", 1),
    ]
