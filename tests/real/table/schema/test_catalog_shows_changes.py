"""What the catalog of a real database shows of a migration, and how little `heal` then reads."""

import random
from decimal import Decimal

import pytest

from lakefeed.errors import TableStopped
from lakefeed.verify import verify_tables
from tests.real.connectors.shop import on
from tests.support.rig import eventually

COLUMNS, ROWS = "a text, b text, c int", "(1, 'a1', 'b1', 1), (2, 'a2', 'b2', 2), (3, 'a3', 'b3', 3)"
WRITE = object()  # inserts a row between two clauses
long = pytest.mark.long
FOLLOWED = {
    "rename": ["RENAME a TO x"],
    "swap": ["RENAME a TO t", "RENAME b TO a", "RENAME t TO b"],
    "chain with rows between": ["RENAME a TO x", WRITE, "RENAME x TO y"],
    "rename, and add under the old name": ["RENAME a TO x", "ADD a text DEFAULT 'new'"],
    "drop and add that looks like a rename": ["DROP c", "ADD d int"],
    "drop, and rename to that name": ["DROP a", "RENAME b TO a"],
    "drop and add of one name": ["DROP a", "ADD a text DEFAULT 'new'"],
    "rename of the key": ["RENAME id TO number"],
}


def insert(lake, id):
    columns = lake.shop.source("items").definition().columns
    values = (f"'{column.name}{id}'" if column.type.kind == "text" else str(id) for column in columns)
    lake.write(f"INSERT INTO items VALUES ({', '.join(values)})")


def stops(lake, cause):
    lake.catch_up()
    with pytest.raises(TableStopped, match=cause):
        lake.merge()


@on("postgres")
@pytest.mark.parametrize("migration", FOLLOWED)
@pytest.mark.parametrize("options", [{}, pytest.param({"schemas": False, "mode": "history"}, marks=long)])
def test_columns_are_followed_by_their_numbers_with_no_row_read(follow, migration, options):
    lake = follow(COLUMNS, ROWS, **options)
    insert(lake, 4)
    for clause in FOLLOWED[migration]:
        insert(lake, 5) if clause is WRITE else lake.alter(clause)
    lake.catch_up()
    lake.assert_equal()  # with no event since
    insert(lake, 6)
    lake.catch_up()
    lake.assert_equal()
    assert lake.heal() == []


@on("postgres")
@pytest.mark.parametrize(
    ("mode", "schemas"), [("upsert", True), *(pytest.param("history", own, marks=long) for own in (True, False))]
)
@pytest.mark.parametrize(
    ("clauses", "cause", "remedy"),
    [
        (["ADD x serial"], "computed default", {"upsert": ("read_rows", 3), "history": ("load", 3)}),
        (["ALTER a TYPE int USING length(a)"], "text (to|and now as) int32", ("load", 3)),
        (["DROP id", "ADD id serial PRIMARY KEY"], "key column 'id'|'id' .* computed default", ("load", 3)),
        (["ALTER a TYPE text USING replace(a, '1', '!')"], "rewritten by an ALTER of 'a'", ("repair", 1)),
    ],
)
def test_a_migration_that_no_event_follows_stops_the_table_until_it_is_healed(
    follow, clauses, cause, remedy, mode, schemas
):
    lake = follow(COLUMNS, ROWS, mode=mode, schemas=schemas)
    lake.alter(*clauses)
    stops(lake, cause)
    assert lake.heal()[0] == (remedy[mode] if isinstance(remedy, dict) else remedy)
    assert sorted(lake.live().values(), key=str) == sorted(lake.in_source().values(), key=str)
    lake.merge()


@on("postgres")
def test_of_a_new_column_only_the_rows_that_its_migration_skipped_are_read(follow):
    lake = follow(COLUMNS, ROWS)
    lake.shop.run("VACUUM FULL items")
    lake.catch_up()
    lake.heal()
    lake.alter("ADD x int", "ALTER x SET DEFAULT 7")
    lake.write("UPDATE items SET x = id WHERE id < 3")
    stops(lake, "older rows")
    assert lake.heal() == [("read_rows", 1)]
    lake.assert_equal()


@on("postgres", "mariadb")
@pytest.mark.parametrize("mode", ["upsert", pytest.param("history", marks=long)])
def test_a_new_primary_key_is_healed_by_a_load(follow, shop, mode):
    lake = follow(COLUMNS, ROWS, mode=mode)
    lake.alter(f"DROP {'PRIMARY KEY' if shop.mysql else 'CONSTRAINT items_pkey'}, ADD PRIMARY KEY (c)")
    insert(lake, 4)
    stops(lake, "key of items changed")
    assert lake.heal() == [("load", 4)]
    lake.assert_equal()


@on("postgres")
@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        (["TRUNCATE items"], "was truncated"),
        (["TRUNCATE items", "ANALYZE items"], "was truncated"),
        (["DROP TABLE items", f"CREATE TABLE items (id int PRIMARY KEY, {COLUMNS})"], "made again"),
    ],
)
def test_rows_that_went_with_no_event_stop_the_table_until_they_are_removed(follow, statements, cause):
    lake = follow(COLUMNS, ROWS)
    lake.shop.run(*statements)
    insert(lake, 4)
    stops(lake, cause)
    assert lake.heal() == [("repair", 0)]
    lake.assert_equal()


@on("mysql", "mariadb")
@pytest.mark.parametrize("sees_innodb", [True, False])
def test_mysqls_truncate_is_told_from_a_rebuild(follow, shop, sees_innodb):
    settings = {}
    if not sees_innodb:
        user = f"{shop.name}@'127.0.0.1'"
        shop.run(f"CREATE USER {user}", f"GRANT SELECT ON {shop.name}.* TO {user}")
        monitoring = "BINLOG MONITOR, SLAVE MONITOR" if shop.kind == "mariadb" else "REPLICATION CLIENT"
        shop.run(f"GRANT {monitoring} ON *.* TO {user}")
        settings["source"] = f"mysql://{shop.name}@{shop.url('items').partition('@')[2]}"
    lake = follow(COLUMNS, ROWS, **settings)
    lake.alter("FORCE" if sees_innodb else "MODIFY id int AUTO_INCREMENT")
    is_old = f"SELECT 1 FROM information_schema.tables WHERE table_schema = '{shop.name}' AND create_time < NOW()"
    eventually(lambda: shop.run(is_old), "the second of the ALTER to end")
    lake.catch_up()
    lake.assert_equal()
    shop.run("TRUNCATE items")
    insert(lake, 1)
    stops(lake, "was truncated")
    assert lake.heal() == [("repair", 0)]
    lake.assert_equal()


@on("postgres")
def test_a_truncate_that_the_connector_sends_needs_nothing_more(follow):
    lake = follow(COLUMNS, ROWS)
    lake.shop.run("TRUNCATE items")
    lake.ingest([lake.stream.truncate()])
    lake.alter("ADD x int")
    lake.catch_up()
    lake.assert_equal()
    assert lake.heal() == []


@on("postgres")
@pytest.mark.parametrize(
    "statement", ["VACUUM FULL items", "CLUSTER items USING items_pkey", "ALTER TABLE items ALTER c TYPE bigint"]
)
def test_a_rewrite_that_changes_no_value_stops_nothing_and_reads_no_row(follow, statement):
    lake = follow(COLUMNS, ROWS)
    lake.alter("ADD x text DEFAULT 'kept in the catalog'")
    lake.catch_up()
    lake.shop.run(statement)
    lake.catch_up()
    lake.assert_equal()
    assert [report.state for report in verify_tables(lake.config, [lake.table])] == ["equal"]
    assert lake.heal() == [("repair", 0)]
    assert lake.heal() == []


@on("postgres")
def test_a_table_without_a_key_follows_a_rename_and_is_loaded_for_a_label(follow):
    lake = follow("state state", None, before=["CREATE TYPE state AS ENUM ('new', 'paid')"], mode="append")
    lake.alter("DROP CONSTRAINT items_pkey")
    lake.write("INSERT INTO items VALUES (1, 'new'), (2, 'paid')")
    lake.catch_up()
    lake.alter("RENAME state TO stage")
    lake.catch_up()
    lake.assert_equal()
    lake.shop.run("ALTER TYPE state RENAME VALUE 'new' TO 'fresh'")
    stops(lake, "labels of 'stage'")
    assert lake.heal() == [("load", 2)]
    lake.assert_equal()


@on("postgres")
def test_a_widening_that_does_change_values_is_found_by_heal(follow):
    lake = follow(COLUMNS, ROWS)
    lake.alter("ALTER c TYPE bigint USING c * 10000000000")
    assert lake.heal() == [("repair", 3)]
    lake.assert_equal()


@on("postgres")
def test_a_partition_that_is_dropped_under_its_root_stops_the_table_and_a_new_one_does_not(follow):
    lake = follow(COLUMNS, None, options="PARTITION BY RANGE (id)")
    for start in (1, 3):
        lake.shop.run(f"CREATE TABLE from{start} PARTITION OF items FOR VALUES FROM ({start}) TO ({start + 2})")
        insert(lake, start)
        lake.catch_up()
        lake.assert_equal()
    lake.shop.run("DROP TABLE from1")
    stops(lake, "lost its partition public.from1")
    assert lake.heal() == [("repair", 0)]
    lake.assert_equal()


@on("postgres")
@pytest.mark.parametrize(
    ("renames", "remedy"),
    [(["'new' TO 'fresh'"], ("read_rows", 1)), (["'new' TO 't'", "'paid' TO 'new'", "'t' TO 'paid'"], ("repair", 3))],
)
def test_a_renamed_label_reads_the_rows_that_hold_it(follow, renames, remedy):
    made = ["CREATE TYPE state AS ENUM ('new', 'paid', 'unused')"]
    lake = follow("state state", "(1, 'new'), (2, 'paid'), (3, 'paid')", before=made)
    lake.shop.run("ALTER TYPE state RENAME VALUE 'unused' TO 'spare'", "ALTER TYPE state ADD VALUE 'lost'")
    lake.catch_up()
    lake.assert_equal()
    lake.shop.run(*(f"ALTER TYPE state RENAME VALUE {rename}" for rename in renames))
    stops(lake, "labels of 'state'")
    assert lake.heal() == [remedy]
    lake.assert_equal()


@on("postgres")
def test_a_renamed_label_is_found_in_an_array(follow):
    lake = follow("states state[]", None, before=["CREATE TYPE state AS ENUM ('new', 'paid')"])
    lake.shop.run("INSERT INTO items VALUES (1, '{paid,new}'), (2, '{paid}')")
    lake.stream.columns = {"id": "int32", "states": {"type": "array", "items": {"type": "string"}}}
    lake.ingest([lake.stream.insert(id=1, states=["paid", "new"]), lake.stream.insert(id=2, states=["paid"])])
    lake.catch_up()
    lake.shop.run("ALTER TYPE state RENAME VALUE 'new' TO 'fresh'")
    stops(lake, "labels of 'states'")
    assert lake.heal() == [("read_rows", 1)]
    assert lake.live()[1]["states"] == ["paid", "fresh"]


@on("mysql", "mariadb")
@pytest.mark.parametrize(("kind", "value"), [("ENUM", "new"), ("SET", "new,paid")])
def test_a_label_that_modify_respells_reads_the_rows_that_hold_it(follow, kind, value):
    lake = follow(f"state {kind}('new', 'paid')", f"(1, '{value}'), (2, 'paid')")
    lake.alter(f"MODIFY state {kind}('NEW', 'paid', 'it''s')")
    stops(lake, "labels of 'state'")
    assert lake.heal() == [("read_rows", 1)]
    lake.assert_equal()


@on("mariadb")
def test_with_no_schema_change_topic_a_rename_is_healed_by_a_load(follow):
    lake = follow(COLUMNS, ROWS)
    lake.alter("RENAME COLUMN a TO x")
    stops(lake, "may be a rename")
    assert lake.heal() == [("load", 3)]
    lake.assert_equal()


@on("postgres")
@pytest.mark.parametrize("mode", ["upsert", pytest.param("history", marks=long)])
def test_a_decimal_is_widened_as_its_values_grow_and_keeps_its_type_through_a_rename(follow, mode):
    lake = follow("price numeric", "(1, 99.9)", types={"price": "decimal(4,2)"}, mode=mode)
    for id, (value, type) in enumerate([("104.9", "(20, 2)"), ("0.0001", "(26, 8)"), (f"{10**32}", "(38, 4)")], 2):
        lake.write(f"INSERT INTO items VALUES ({id}, {value})")
        stops(lake, "does not fit its column: '(price|cost)'.*`types: {(price|cost): TYPE}`")
        assert lake.heal() == [("answer", 0)]
        if id == 2:
            lake.alter("RENAME price TO cost")
            lake.catch_up()
        lake.assert_equal()
        assert str(lake.query("SELECT cost FROM merged.items").schema[0].type) == f"decimal128{type}"
    lake.write("INSERT INTO items VALUES (9, 'NaN')")
    lake.catch_up()
    assert lake.heal() == [("answer", 0)]
    lake.merge()
    assert (Decimal(lake.merged()[1]["cost"]), lake.merged()[9]["cost"]) == (Decimal("99.9"), "NaN")


@on("postgres")
def test_the_decimal_for_a_numeric_lapses_when_the_column_becomes_text(follow):
    lake = follow("price numeric", "(1, 99.9)", types={"price": "decimal(24,6)"})
    lake.alter("ALTER price TYPE text")
    lake.write("INSERT INTO items VALUES (2, '007')")
    lake.catch_up()
    lake.heal()
    lake.assert_equal()


@on("postgres")
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 6))])
def test_random_migrations_of_columns_leave_the_table_right_or_stopped(follow, seed):
    chance = random.Random(seed)
    lake = follow(COLUMNS, ROWS, schemas=seed % 2 == 0, mode="history" if seed % 3 == 0 else "upsert")
    for id in range(4, 34):
        names = list(lake.in_source()[1])[1:]
        one, other = chance.sample(names, 2)
        free = chance.choice(sorted(set("abcdefgh") - set(names)) or [f"x{id}"])
        choices = [
            [f"RENAME {one} TO {free}"],
            [f"RENAME {one} TO t", f"RENAME {other} TO {one}", f"RENAME t TO {other}"],
            [f"ADD {free} {chance.choice(['text', 'int DEFAULT 5', 'serial'])}"],
            [f"DROP {one}", f"ADD {one} text DEFAULT 'again'"],
            [f"DROP {one}"] if len(names) > 2 else [f"ADD {free} text"],
        ]
        lake.alter(*chance.choice(choices))
        if chance.random() < 0.6:
            insert(lake, id)
        if chance.random() < 0.6:
            lake.catch_up()
            try:
                lake.merge()
            except TableStopped:
                lake.heal()
                lake.merge()
            assert lake.merged() == lake.in_source()
