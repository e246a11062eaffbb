"""How many rows healing reads for each kind of migration, by the database's own counters."""

from contextlib import closing

import pytest

from lakefeed import LakefeedError
from tests.real.connectors.shop import Shop
from tests.real.heal.migrations.application import Application
from tests.real.heal.migrations.deployment import Lake, Stream
from tests.real.heal.migrations.kinds import kinds_for, shape_for

ROWS = 1000  # enough for the databases to find one row by its index
MOST_ROWS_READ = {
    "rename_column": 0,
    "update_key_beside_a_large_text": 1,
    "update_beside_a_large_array": 1,
    "swap_keys_in_one_statement": 2,
}


def fetched_rows(shop):
    """For each table, the rows that the database has fetched for anyone so far."""
    if shop.mysql:
        counters = "performance_schema.table_io_waits_summary_by_table"
        return dict(shop.run(f"SELECT object_name, count_fetch FROM {counters} WHERE object_schema = '{shop.name}'"))
    # A backend may keep its counts to itself until it ends.
    readers = f"SELECT 1 FROM pg_stat_activity WHERE datname = '{shop.name}' AND application_name = 'lakefeed'"
    shop.server.wait(lambda: not shop.run(readers), "end lakefeed's sessions")
    by_index = "SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid"
    by_table = "coalesce(pg_partition_root(relid), relid)::regclass::text"
    fetched = f"sum(seq_tup_read + coalesce(({by_index}), 0))::int"
    return dict(shop.run(f"SELECT {by_table}, {fetched} FROM pg_stat_user_tables t GROUP BY 1"))


def wrong(lake, tables):
    def faults(table):
        try:
            return lake.faults(table)
        except LakefeedError as error:
            return [str(error)]

    return {table: found for table in tables if (found := faults(table))}


@pytest.mark.parametrize("database", ["postgres", "mysql"])
@pytest.mark.parametrize("every_kind", [False, pytest.param(True, marks=pytest.mark.long)])
def test_healing_reads_the_least_that_settles_it(servers, connect, tmp_path, database, every_kind):
    shop = Shop(servers(database))
    with closing(Application(shop, seed=1, rows=ROWS)) as app:
        kinds = [kind for kind in kinds_for(app) if every_kind or kind.name in MOST_ROWS_READ]
        tables = {kind.name: [app.add_table(shape_for(app, kind))] for kind in kinds}
        for name in tables.keys() & {"cascade", "remove_foreign_key"}:
            tables[name].append(app.add_table("plain"))  # the child
        with closing(Stream(shop, connect, safe=True)) as stream:
            stream.flush()
            with closing(Lake(stream, tmp_path / "lake", heal=True)) as lake:
                lake.sync()
                for kind in kinds:
                    app.tables = tables[kind.name]
                    with app.recording(kind.name, app.tables[0]):
                        kind.apply(app, app.tables[0])
                    for table in app.tables:
                        app.insert(table)
                names = {kind: [table.name for table in own] for kind, own in tables.items()}
                read, unnoticed = heal_and_count(app, lake, [name for own in names.values() for name in own])

    totals = {kind: sum(read[name] for name in own) for kind, own in names.items()}
    print(f"\nRows that {database} read to heal tables of {ROWS} rows:")
    for kind, total in totals.items():
        print(f"  {kind:36}{total:6}{'  found by verify' * any(name in unnoticed for name in names[kind])}")
    assert {kind: total for kind, total in totals.items() if total > MOST_ROWS_READ.get(kind, total)} == {}


def heal_and_count(app, lake, tables):
    """The rows read of each table, and the tables that were wrong until they had been verified."""
    shop, read = lake.shop, dict.fromkeys(tables, 0)

    def counted(*commands):
        if not shop.mysql:
            shop.run("VACUUM ANALYZE")  # Or the indexes would count dead rows too.
            app.execute("SELECT pg_stat_force_next_flush()")
        before = fetched_rows(shop)
        for command in commands:
            lake.run(*command, status=None)
        after = fetched_rows(shop)
        for table in tables:
            read[table] += after.get(table, 0) - before.get(table, 0)

    lake.stream.flush()
    counted(["init"], ["ingest", "--drain"], ["heal"])
    if unnoticed := wrong(lake, tables):
        chosen = ["--table", ",".join(unnoticed)]
        counted(["verify", "--settle", "0s", *chosen], ["heal", *chosen])
    remaining = wrong(lake, unnoticed)
    assert not remaining, "\n".join(
        line
        for table, faults in remaining.items()
        for line in (table, *faults, *lake.story(table), *app.history[table])
    )
    return read, unnoticed
