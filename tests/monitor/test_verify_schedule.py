from itertools import pairwise

import pytest

from lakefeed.lake.last_verify import LastVerify
from lakefeed.monitor.verify_schedule import VerifySchedule
from tests.monitor.watching import DAY, HOUR, found, status, watched


def schedule_of(rig, count, **settings):
    tables = {f"t{n}": {"topics": [f"t{n}"], "source": f"mysql://127.0.0.1/shop/t{n}"} for n in range(count)}
    rig.configure(tables=tables | {"plain": {"topics": ["plain"]}}, monitor=settings)
    config = rig.config
    schedule = VerifySchedule(config)
    return schedule, [table for table in config.tables.values() if schedule.includes(table)]


@pytest.mark.parametrize(("setting", "period"), [({}, 7 * DAY), ({"verify": "3s"}, 3000)])
def test_turns_are_spread_evenly_and_come_round_in_each_period(rig, time, setting, period):
    (schedule, tables), now = schedule_of(rig, 300, **setting), time.now() - 8 * DAY
    turns = {table.name: schedule.due_ms(table, None, now) for table in tables}
    assert len(turns) == 300 and all(now < turn <= now + period for turn in turns.values())
    assert {later - earlier for earlier, later in pairwise(sorted(turns.values()))} == {period // 300}
    for table in tables:
        turn = turns[table.name]
        assert schedule.due_ms(table, LastVerify("equal", turn, turn + 500), now) == turn + period


def test_it_can_be_off_or_skip_a_table(rig):
    assert not schedule_of(rig, 2, verify="off")[1]
    assert [table.name for table in schedule_of(rig, 2, tables={"t0": {"skip": ["verify"]}})[1]] == ["t1"]


def test_a_table_that_was_not_shown_equal_is_tried_sooner_unless_that_is_costly(rig, time):
    schedule, [table] = schedule_of(rig, 1)
    turn = schedule.due_ms(table, None, time.now() - 8 * DAY)

    def rest(state, took):
        return schedule.due_ms(table, LastVerify(state, turn - took, turn), 0) - turn

    assert [rest("failed", 0), rest("different", 0), rest("failed", HOUR)] == [HOUR, DAY, 10 * HOUR]
    assert rest("different", DAY) == 7 * DAY


def test_the_rate_rises_for_a_large_table_up_to_the_monitors_limit(rig):
    schedule, _ = schedule_of(rig, 300)
    assert [schedule.rows_per_second(rows) for rows in (100, 50_400_000, 10**10)] == [10_000, 50_000, 100_000]
    assert schedule_of(rig, 300, rows_per_second=500)[0].rows_per_second(100) == 500


def test_a_source_that_is_down_at_its_turn_is_a_finding(rig, time, down):
    watched(rig)
    rig.run("ingest", "--drain")
    rig.table("items", source=f"mysql://{down}/shop/items")
    rig.configure(monitor={"verify": "1h", "counts": "off", "source_to_lake": "off"})
    assert not found(rig) and status(rig)["verify"] is None
    time.set(status(rig)["verify_due_ms"])
    assert found(rig) == {("items", "verify", "failed")}
    table = status(rig)
    assert (table["equal_ms"], table["verify"]["state"]) == (None, "failed") and "never" in rig.run("status").out
