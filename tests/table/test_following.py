"""A follower has the current rows after each step, compares them all only when it must, and reads little."""

import random
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from lakefeed import clock
from lakefeed.connectors.mysql.schema_records import schema_changes
from lakefeed.errors import LakefeedError, TableStopped
from lakefeed.lake.merged import MergedTable
from lakefeed.lake.raw import RawTable
from lakefeed.lake.schema_history import SchemaHistory
from lakefeed.table.following import is_current
from tests.cassandra.messages import Connector
from tests.end_to_end.model.histories import Setup, history
from tests.end_to_end.model.world import World
from tests.support.direct import Direct
from tests.support.events import Stream
from tests.support.follower import Follower
from tests.support.keyless import KeylessStream
from tests.support.toast import edited

UNCHANGED = "__debezium_unavailable_value"
UNFOLDED = {"fold_limit": 1}


def following(lake, *records):
    lake.ingest(records)
    follower = Follower(lake)
    follower.step()
    return follower


def edit(lake, **settings):
    lake.table = lake.table.model_copy(update=settings)


def raw_paths(lake):
    return [file.path for file in RawTable(lake.store, "items").files()]


def merged_paths(lake):
    merged = MergedTable(lake.store, "items")
    return merged.paths_of(merged.manifest(merged.state.current).files)


@contextmanager
def hidden(lake, paths):
    """Whatever reads one of these files fails."""
    files = [Path(lake.store.url(path)) for path in paths]
    assert files
    for file in files:
        file.rename(f"{file}.hidden")
    yield
    for file in files:
        Path(f"{file}.hidden").rename(file)


def changes(follower, columns="id, name, _lakefeed_deleted"):
    step = follower.open()
    return follower.db.sql(f"SELECT {columns} FROM ({step.changes()}) ORDER BY ALL").fetchall()


def travel(monkeypatch, seconds):
    monkeypatch.setattr(clock, "now_ms", lambda: int((time.time() + seconds) * 1000))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.wide
def test_a_follower_of_a_random_history_ends_with_the_databases_rows(tmp_path, seed):
    dice = random.Random(seed)
    columns, spell = [({"id": "int32"}, int), ({"id": "string"}, str)][seed // 2 % 2]
    streams = [
        Stream(columns=columns | {"name": "string"}, dialect="postgres", partitions=3, connector=f"db{number}")
        for number in range(1 + seed % 2)
    ]
    streams[-1].position += 10**6
    table = {"retain": dice.choice(["0s", "7d"]), "distinct_shards": True}
    lake = Direct(tmp_path, table, merge={"file_rows": 3}, ingest=dice.choice([{}, UNFOLDED]))
    follower = following(lake, *(stream.insert(id=spell(0), name="first") for stream in streams))
    truth, unsent, sent = {(stream.topic, spell(0)): "first" for stream in streams}, [], []
    for round in range(10):
        for number in range(dice.randint(1, 8)):
            stream = dice.choice(streams)
            key, name = (stream.topic, spell(dice.randrange(12))), f"{round}.{number}"
            op = dice.choice(["u", "u", "unchanged", "d"]) if key in truth else "c"
            unsent.append(stream.event(op[0], {"id": key[1], "name": UNCHANGED if op == "unchanged" else name}))
            if op == "d":
                del truth[key]
            elif op != "unchanged":
                truth[key] = name
        lagging = dice.randrange(4) if round < 9 else None
        batch = [record for record in unsent if record.partition != lagging]
        unsent = [record for record in unsent if record.partition == lagging]
        lake.ingest(batch, backlog=dice.random() < 0.5)
        sent += batch
        event = dice.choice(["merge", "merge", "compact", "repeat", "add a column", None])
        if event == "repeat":
            lake.ingest(sent[-dice.randint(1, 10) :])
        if event == "add a column":
            for stream in streams:
                stream.columns[f"new{round}"] = "int32"
        if event == "merge":
            lake.merge()
        if event == "compact" and (table["retain"] != "0s" or not unsent):
            lake.compact()
        if round == 9 or dice.random() < 0.7:
            follower.step()
    assert {(row["_shard"], row["id"]): row["name"] for row in follower.rows.values()} == truth


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.long) for seed in (3, 4, 5))])
@pytest.mark.wide
def test_a_follower_keeps_up_through_failovers_loads_and_dated_merges(tmp_path, seed):
    setup, steps = history(seed)
    world = World(tmp_path, setup)
    follower, dice = Follower(world.lake), random.Random(seed)
    with world.in_charge():
        for name, *arguments in steps:
            getattr(world, name)(*arguments)
            world.after_step()
            if dice.random() < 0.6:
                try:
                    follower.step()
                except LakefeedError:  # It may fail only where a query does.
                    with pytest.raises(LakefeedError):
                        world.lake.query("FROM items")
        world.finish_load()
        world.check()
        follower.step()
    assert follower.values("version") == {id: row["version"] for id, row in world.database.rows.items()}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.wide
def test_a_follower_of_a_cassandra_table_keeps_up_with_writes_deletes_and_expiries(tmp_path, monkeypatch, seed):
    dice, ddl = random.Random(seed), tmp_path / "items.cql"
    ddl.write_text("CREATE TABLE ks.items (p int, c int, v int, w int, s int static, PRIMARY KEY (p, c))")
    lake = Direct(tmp_path, {"ddl": str(ddl)}, merge={"file_rows": 3})
    source = Connector("debezium", "app.ks.items", ["p", "c"], ["v", "w", "s"])
    follower = following(lake, source.insert([0, 0], 1, {"v": 0}))
    for round in range(1, 10):
        travel(monkeypatch, 100 * round)
        batch = []
        for _ in range(dice.choice([0, 4, 6])):
            key, at = [dice.randrange(4), dice.randrange(3)], 10 * round + dice.randrange(25)
            expires = dice.choice([None, clock.now_ms() // 1000 + dice.choice([50, 150, 350])])
            cells = {dice.choice("vw"): at}
            writes = [source.insert(key, at, cells, expires), source.update(key, at, cells, expires)]
            others = [source.update(key[:1], at, {"s": at}, expires), source.delete(key[: dice.randint(1, 2)], at)]
            batch.append(dice.choice(2 * writes + others))
        if batch:
            lake.ingest(batch)
        if dice.random() < 0.25:
            lake.merge()
        assert follower.step().since
    assert follower.rows


def test_merges_folds_and_compactions_leave_a_follower_idle(tmp_path):
    lake, items = Direct(tmp_path, {"retain": "0s"}, ingest=UNFOLDED), Stream()
    lake.ingest([items.insert(id=1, name="a"), items.insert(id=2, name="b")])
    follower = following(lake, items.update(id=1, name="A"))
    for upkeep in (lake.compact, lake.merge, lake.compact):
        upkeep()
        step = follower.open()
        assert step.is_idle and is_current(lake.table, step.current, follower.position)
    assert not raw_paths(lake)
    lake.ingest([items.delete(id=2)])
    assert not is_current(lake.table, follower.open().current, follower.position)
    assert follower.step().since


def test_changes_that_expired_unseen_make_it_compare_all_rows(tmp_path):
    lake, items = Direct(tmp_path, {"retain": "0s"}), Stream()
    follower = following(lake, items.insert(id=1, name="a"), items.insert(id=2, name="b"))
    lake.ingest([items.delete(id=2)])
    lake.merge()
    lake.compact()
    assert "expired" in follower.step().reason
    assert follower.values("name") == {1: "a"}


def test_a_truncate_makes_it_compare_all_rows(tmp_path):
    lake, items = Direct(tmp_path), Stream()
    follower = following(lake, items.insert(id=1, name="a"))
    lake.ingest([items.truncate(), items.insert(id=2, name="b")])
    assert "truncated" in follower.step().reason
    assert follower.values("name") == {2: "b"}


@pytest.mark.wide
def test_a_rollback_makes_it_compare_all_rows_even_after_the_next_merge(tmp_path):
    world = World(tmp_path, Setup("mysql", "upsert", 1, 100, True, True, False))
    follower = Follower(world.lake)
    with world.in_charge():
        for id in (1, 2):
            world.night(id)
        follower.step()
        world.roll_back(2)
        world.merge()
        assert "rolled back" in follower.step().reason
        assert follower.step().is_idle


@pytest.mark.parametrize(
    ("column", "settings", "older"),
    [("int32", {}, None), ({"type": "int32", "default": 7}, {}, 7), ("int32", {"backfill": {"n": 5}}, 5)],
)
def test_a_new_column_rewrites_older_rows_only_if_they_have_a_value_in_it(tmp_path, column, settings, older):
    lake, items = Direct(tmp_path, settings), Stream()
    follower = following(lake, items.insert(id=1, name="a"))
    items.columns["n"] = column
    lake.ingest([items.insert(id=2, name="b", n=1)])
    step = follower.step()
    assert (step.since is None, step.new_columns) == ((False, ["n"]) if older is None else (True, []))
    assert follower.values("n") == {1: older, 2: 1}
    lake.merge()
    assert follower.step().is_idle


@pytest.mark.parametrize(
    "settings", [{"renames": {"name": "title"}}, {"types": {"n": "text"}}, {"backfill": {"n": 5}}], ids=str
)
@pytest.mark.wide
def test_an_edit_of_the_config_that_changes_rows_needs_no_event(tmp_path, settings):
    lake, items = Direct(tmp_path), Stream()
    lake.ingest([items.insert(id=1, name="a")])
    items.columns["n"] = "int32"
    follower = following(lake, items.insert(id=2, name="b", n=1))
    before = follower.rows
    edit(lake, **settings)
    assert follower.step().since is None
    assert follower.rows != before


@pytest.mark.parametrize("shards", [1, pytest.param(2, marks=pytest.mark.wide)])
def test_a_step_reads_neither_merged_files_nor_the_other_unmerged_changes(tmp_path, shards):
    lake = Direct(tmp_path, {"mode": "history", "distinct_shards": True}, ingest=UNFOLDED)
    *others, items = (Stream(connector=f"db{number}") for number in range(shards))
    for other in others:
        other.file = 99  # so its orders are all above those of the new rows
    lake.ingest([stream.insert(id=id, name="a") for id in range(9) for stream in (items, *others)])
    lake.merge()
    follower = following(lake, *(stream.update(id=1, name="b") for stream in (items, *others)))
    lake.ingest([items.update(id=2, name="b")])
    follower.step()
    earlier = raw_paths(lake)
    lake.ingest([items.update(id=1, name="c"), items.delete(id=3)])
    changes(follower)  # The process reads the orders of each file once.
    with hidden(lake, earlier + merged_paths(lake)):
        assert changes(follower) == [(1, "c", False), (3, None, True)]


def test_an_unchanged_value_is_looked_up_only_in_the_merged_file_of_its_key(tmp_path):
    lake, items = Direct(tmp_path, merge={"file_rows": 10}), Stream(dialect="postgres")
    lake.ingest([items.insert(id=id, name=f"was {id}") for id in range(40)])
    lake.merge()
    follower = following(lake, items.update(id=35, name="unmerged"))
    lake.ingest([items.update(id=id, name=UNCHANGED) for id in (12, 35)] + [items.update(id=2, name="new")])
    first, _, *rest = merged_paths(lake)
    with hidden(lake, [first, *rest]):
        assert changes(follower) == [(2, "new", False), (12, "was 12", False), (35, "unmerged", False)]


@pytest.mark.parametrize("merged", [False, True])
def test_a_late_event_is_ranked_by_its_typed_key_however_that_is_spelled(tmp_path, merged):
    lake, items = Direct(tmp_path, ingest=UNFOLDED), Stream()
    late = items.update(id=1, name="older")._replace(partition=1, key=b'{ "id": 1 }')
    items.columns["id"] = "int64"
    follower = following(lake, items.update(id=1, name="newer"), items.insert(id=2, name="b"))
    if merged:
        lake.merge()
    lake.ingest([late])
    assert changes(follower) == [(1, "newer", False)]


def test_a_step_of_a_cassandra_table_parses_only_the_new_rows(tmp_path):
    (ddl := tmp_path / "items.cql").write_text("CREATE TABLE ks.items (id int PRIMARY KEY, name text, n int)")
    lake = Direct(tmp_path, {"ddl": str(ddl)}, merge={"file_rows": 2}, ingest=UNFOLDED)
    source = Connector("debezium", "app.ks.items", ["id"], ["name", "n"])
    lake.ingest([source.insert([id], 1, {"name": "a"}) for id in range(8)])
    lake.merge()
    follower = following(lake, source.update([7], 2, {"name": "b"}))
    lake.ingest([source.update([0], 2, {"name": "b"})])
    follower.step()
    earlier = raw_paths(lake)
    lake.ingest([source.update([7], 3, {"n": 1})])
    with hidden(lake, earlier + follower.open().current.plan.stored_paths[:-1]):
        assert changes(follower, "id, name, n") == [(7, "b", 1)]


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.wide
def test_a_configured_key_is_checked_in_each_step_and_updates_cost_no_look_up(tmp_path, merged):
    lake, items = Direct(tmp_path, {"primary_key": ["name"]}), Stream()
    follower = following(lake, items.insert(id=1, name="a"), items.insert(id=2, name="b"))
    if merged:
        lake.merge()
    lake.ingest([items.delete(id=2, name="b"), items.insert(id=3, name="b"), items.insert(id=4, name="c")])
    follower.step()
    earlier = raw_paths(lake) + (merged_paths(lake) if merged else [])
    lake.ingest([edited(items.update(id=4, name="c"), lambda event: event | {"before": event["after"]})])
    with hidden(lake, earlier):
        assert changes(follower) == [(4, "c", False)]
    follower.step()
    lake.ingest([items.insert(id=5, name="a")])
    with pytest.raises(TableStopped, match="is not unique"):
        follower.open()


def test_a_late_row_from_before_a_column_with_unknown_values_stops_a_follower(tmp_path):
    lake, items = Direct(tmp_path), Stream(dialect="postgres")
    late, old = items.insert(id=2, name="late")._replace(partition=1), items.insert(id=1, name="a")
    items.columns["n"] = {"type": "int32", "optional": False}
    follower = following(lake, old, items.update(id=1, name="a", n=1))
    lake.ingest([late])
    with pytest.raises(TableStopped, match="older rows is not known"):
        follower.open()


@pytest.mark.parametrize("schemas", [True, False])
@pytest.mark.wide
def test_only_the_statements_that_change_stored_rows_make_it_compare_them(tmp_path, schemas):
    lake, items, fields = Direct(tmp_path), Stream(schemas=schemas), {"id": "INT", "name": "TEXT"}

    def run(*statement):
        for change in schema_changes(items.schema_change(*statement).value):
            SchemaHistory(lake.store, items.connector).add(change)

    run("CREATE TABLE items (id INT PRIMARY KEY, name TEXT)", fields, "CREATE")
    follower = following(lake, items.insert(id=1, name="a"))
    run("ALTER TABLE items ADD INDEX by_name (name(8))", fields)
    assert follower.step().is_idle
    lake.ingest([items.insert(id=2, name="b")])
    assert follower.step().since
    run("ALTER TABLE items ADD n INT", fields | {"n": "INT"})
    assert follower.step().new_columns == ["n"]
    items.columns["n"] = "int32"
    lake.ingest([items.insert(id=3, name="c", n=1)])
    assert follower.step().since
    run("ALTER TABLE items DROP n, ADD n INT", fields | {"n": "INT"})
    assert follower.step().since is None
    assert follower.values("n") == {1: None, 2: None, 3: None}
    run("TRUNCATE TABLE items", None, "TRUNCATE")
    assert follower.step().since is None
    assert follower.rows == {}


def test_equal_rows_of_a_table_without_a_key_all_reach_a_follower(tmp_path):
    lake, stream = Direct(tmp_path, {"mode": "append", "resnapshot": "auto"}), KeylessStream()
    follower = following(lake, *(sent := stream.inserts("ab")))
    lake.ingest(stream.again(sent + stream.statement("aa")))
    lake.merge()
    lake.ingest(stream.inserts("a"))
    assert follower.step().since
    lake.ingest(stream.inserts("bb"))
    assert follower.step().since
    assert len(follower.rows) == 7
