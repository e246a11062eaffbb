"""Changes without a position in several partitions, and nulls that are real."""

import json

import pytest

from tests.connectors.oracle.test_short_streams import WITH_LOB, merged
from tests.connectors.oracle.written import START_MS, TOPIC, Connector, row
from tests.support.direct import Direct

long = pytest.mark.long


def sent_at_once(record):
    value = json.loads(record.value)
    value["payload"]["ts_ms"] = START_MS + 3_600_000
    return record._replace(value=json.dumps(value).encode())


@pytest.mark.parametrize("before", [[1, 3, 5], pytest.param([2, 4, 6], marks=long)])
def test_a_truncate_parts_the_changes_of_its_millisecond(tmp_path, before):
    change, lake = Connector(partitions=2).change, Direct(tmp_path)
    changes = [change("c", None, row(id), 10 + id) for id in before]
    changes += [change("t", None, None, 20), change("c", None, row(7), 21), change("c", None, row(8), 22)]
    lake.ingest(list(map(sent_at_once, changes)))
    assert sorted(lake.live("ID")) == [7, 8]


def snapshot(change, ids, scn):
    marks = ["first", *["true"] * (len(ids) - 2), "last"]
    return [change("r", None, row(id), scn, snapshot=mark) for id, mark in zip(ids, marks, strict=True)]


@long
def test_a_late_change_without_a_position_does_not_outlive_a_second_snapshot(rig):
    change = Connector(partitions=2).change
    records = [*snapshot(change, [2, 4], 5), change("c", None, row(1), 10), *snapshot(change, [2, 3, 4], 30)]
    rig.table("t", topics=[TOPIC])
    rig.create_topic(TOPIC, 2)
    for partition in (0, 1):
        rig.send(own for own in records if own.partition == partition)
        rig.run("ingest", "--drain")
    assert "lacks 1 of the rows" in rig.run("merge", status=1).err
    rig.send([change("c", None, row(6), 35), *snapshot(change, [2, 3, 4, 6], 40)])
    rig.sync()
    assert sorted(rig.merged("t", "ID")) == [2, 3, 4, 6]


def test_a_lob_in_the_shortest_row_shows_that_the_nulls_are_real(rig):
    connector = Connector()
    rows = [*(row(id, None, 1234567890) for id in range(100, 200)), row(200, "a", 1)]
    changes = [connector.statement("CREATE TABLE items (id NUMBER(9), name CLOB)", 1, "CREATE", WITH_LOB)]
    assert merged(rig, changes + [connector.change("r", None, own, 1) for own in rows]) == rows


@long
def test_updates_to_null_and_of_rows_with_null_stop_nothing(rig):
    change = Connector().change
    states = [row(1, "a", 1), row(1, None, 1), row(1, None, 0), row(1, "b", 0), row(1, "b"), row(1), row(1)]
    batches = [[change("r", None, states[0], 1, snapshot="last")]]
    batches += [[change("u", *states[at - 1 : at + 1], 10 * at, 10 * at + 1)] for at in range(1, len(states))]
    assert merged(rig, *batches) == [row(1)]
