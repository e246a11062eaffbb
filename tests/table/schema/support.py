from lakefeed.connectors import connector_for
from lakefeed.errors import Unavailable
from lakefeed.model.types import Definition
from lakefeed.table.schema.source_copy import SourceAnswer, copy_source_definition
from tests.support.direct import Direct

postgres_column = connector_for("postgres").ddl.column


class Database:
    """Stands in for PostgreSQL's catalog. tests/real/connectors/test_added_columns.py has the real one."""

    def __init__(self, *columns):
        self.columns, self.added, self.is_up = list(columns), {}, True  # the columns after `id`

    def ask(self, _table):
        if not self.is_up:
            raise Unavailable("The database is down.")
        columns = (postgres_column("id", "int", nullable=False), *self.columns)
        return SourceAnswer(Definition(columns, ("id",), added_values=tuple(self.added.items())), "postgres", {})


class LakeWithSource(Direct):
    """Copies the database's definition after each batch, as ingest does."""

    def __init__(self, folder, database, settings):
        super().__init__(folder, {"source": "postgresql://127.0.0.1/app/public.items"} | settings)
        self.database = database

    def ingest(self, records):
        super().ingest(records)
        self.copy_definition()

    def copy_definition(self):
        copy_source_definition(self.table, self.raw, self.database.ask)


def lake_with(folder, columns=None, after="", database=None, **settings):
    """The folder's lake, under a `ddl` file with these columns after `id`, and the statements in `after`."""
    if columns:
        (folder / "items.sql").write_text(f"CREATE TABLE items (id int PRIMARY KEY, {columns}); {after}")
        settings["ddl"] = folder / "items.sql"
    return LakeWithSource(folder, database, settings) if database else Direct(folder, settings)


def column(lake, name):
    """Its values by id, which the live and the merged table must agree on."""
    live = lake.live()
    lake.merge()
    assert live == lake.merged()
    return {id: row[name] for id, row in live.items()}
