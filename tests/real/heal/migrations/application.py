"""An application that knows its tables and writes to them. One seed always gives the same statements."""

import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count, product
from random import Random

from tests.real.heal.migrations import column_types as types
from tests.real.heal.migrations.column_types import Type

PARTITION_IDS = 100_000
# No digits, since `init` takes tables whose names differ only in numbers for shards of one table.
_TABLE_WORDS = (
    ["user", "shop", "team", "plan", "cart", "page", "site", "task", "deal", "loan"],
    ["notes", "items", "roles", "rates", "links", "files", "votes", "seats", "terms", "codes"],
)
_COLUMN_WORDS = ["state", "total", "Label", "seen_at", "score", "ref", "size"]


@dataclass(eq=False)
class Column:
    name: str
    type: Type
    nullable: bool = True
    default: str | None = None
    twice: str | None = None  # A generated column holds twice the column of this name.
    parent: "Table | None" = None  # of a foreign key
    constraint: str | None = None


@dataclass(eq=False)
class Table:
    name: str
    columns: list[Column]
    id: Column  # The application finds rows by it. It is unique, except in a table without a key.
    key: list[Column]
    key_name: str
    deferrable: bool = False
    partitions: dict[int, str] = field(default_factory=dict)  # Partition n has the ids from n * PARTITION_IDS.
    last_id: int = 0

    def copy(self, name, key_name):
        """The same columns and key, with no partitions."""
        copies = {column: replace(column) for column in self.columns}
        key = [copies[column] for column in self.key]
        return Table(name, list(copies.values()), copies[self.id], key, key_name, self.deferrable, {}, self.last_id)

    @property
    def stored(self):
        return [column for column in self.columns if not column.twice]

    @property
    def values(self):
        """The columns that an update may set to anything."""
        return [c for c in self.stored if c is not self.id and c not in self.key and not c.parent]

    @property
    def alterable(self):
        """The columns that nothing else depends on."""
        return [column for column in self.values if all(other.twice != column.name for other in self.columns)]


class Application:
    def __init__(self, shop, seed, rows=10, pause=0.0):
        """A new table gets `rows` rows, and `pause` is the seconds between two writes."""
        self.mysql, self.chance, self.rows, self._pause = shop.mysql, Random(seed), rows, pause
        self.tables: list[Table] = []
        self.history = defaultdict(list)  # for each table name, its migrations and their statements
        self._connection, self._in_transaction, self._statements = shop.connect(), False, []
        self._numbers = count(1)
        self._table_names = ["_".join(words) for words in product(*_TABLE_WORDS)]
        self.chance.shuffle(self._table_names)

    def close(self):
        self._connection.close()

    # Statements

    def execute(self, statement):
        with self._connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else []

    def run(self, *statements):
        """As a part of the present migration."""
        for statement in statements:
            self._statements.append(statement[:300])
            self.execute(statement)

    def alter(self, table, *clauses):
        self.run(f"ALTER TABLE {table.name} {', '.join(clauses)}")

    @contextmanager
    def transaction(self):
        if self._in_transaction:
            yield
            return
        self.run("BEGIN")
        self._in_transaction = True
        yield
        self._in_transaction = False
        self.run("COMMIT")

    @contextmanager
    def recording(self, title, table):
        """Files the block's statements under the table's old and new name, and under each table that it makes."""
        self._statements, before, name = [], set(self.tables), table.name
        began = time.strftime("%H:%M:%S", time.gmtime())
        try:
            yield
        finally:
            for touched in {name, table.name, *(new.name for new in self.tables if new not in before)}:
                self.history[touched] += [f"{began} {title}", *(f"    {statement}" for statement in self._statements)]

    # Definitions

    def quoted(self, column):
        return f"`{column.name}`" if self.mysql else f'"{column.name}"'

    def listed(self, columns):
        return ", ".join(map(self.quoted, columns))

    def spelled(self, type):
        return type.mysql if self.mysql else type.postgres

    def definition(self, column):
        start = f"{self.quoted(column)} {self.spelled(column.type)}"
        if column.twice:
            return f"{start} GENERATED ALWAYS AS ({self.quoted(Column(column.twice, column.type))} * 2) STORED"
        return (
            start + (" NULL" if column.nullable else " NOT NULL") + f" DEFAULT {column.default}" * bool(column.default)
        )

    def key_clause(self, table):
        return f"CONSTRAINT {table.key_name} PRIMARY KEY ({self.listed(table.key)})" + " DEFERRABLE" * table.deferrable

    def partition_clause(self, table, number):
        name, end = table.partitions[number], (number + 1) * PARTITION_IDS
        if self.mysql:
            return f"PARTITION {name} VALUES LESS THAN ({end})"
        return f"FOR VALUES FROM ({number * PARTITION_IDS}) TO ({end})"

    def fresh(self, word):
        return f"{word}_{next(self._numbers)}"

    def table_name(self):
        return self._table_names.pop()

    def column_name(self):
        return self.fresh(self.chance.choice(_COLUMN_WORDS))

    def known(self, candidates):
        return [type for type in candidates if self.spelled(type)]

    def new_enum(self):
        type = types.enum(self.fresh("choice"), ["new", "paid", "sent"])
        if not self.mysql:
            self.run(f"CREATE TYPE {type.postgres} AS {type.mysql}")
        return type

    def new_column(self, *, default=False, nullable=True):
        type = self.chance.choice([type for type in self.known(types.ALL) if type.takes_default or not default])
        return Column(self.column_name(), type, nullable, type.value(self.chance) if default else None)

    def design(self, shape, name=None):
        """A table that is "plain", "partitioned", "deferrable" in its key, or a "log" without one."""
        id = Column("id", types.INT, nullable=False)
        columns = [
            id,
            Column("order", types.INT, nullable=False, default="1"),
            Column("title", types.STRING),
            Column("price", types.MONEY),
            Column("status", self.new_enum(), default="'new'"),
            Column("body", types.TEXT),
            *(Column("weights", type) for type in self.known([types.FLOATS])),
            self.new_column(),
        ]
        table = Table(name or self.table_name(), columns, id, [] if shape == "log" else [id], self.fresh("pk"))
        table.deferrable = shape == "deferrable" and not self.mysql
        if shape == "partitioned":
            table.partitions = {number: f"{table.name}_p{number}" for number in range(3)}
        return table

    def create(self, table):
        parts = [*map(self.definition, table.columns), *([self.key_clause(table)] if table.key else [])]
        statement = f"CREATE TABLE {table.name} ({', '.join(parts)})"
        if table.partitions:
            statement += f" PARTITION BY RANGE ({self.quoted(table.id)})"
            if self.mysql:
                statement += f" ({', '.join(self.partition_clause(table, number) for number in table.partitions)})"
        self.run(statement)
        if not self.mysql:
            for number, name in table.partitions.items():
                self.run(f"CREATE TABLE {name} PARTITION OF {table.name} {self.partition_clause(table, number)}")
        if table.deferrable:  # PostgreSQL does not take such a key for the replica identity.
            self.alter(table, "REPLICA IDENTITY FULL")

    def add_table(self, shape, name=None, empty=False):
        table = self.design(shape, name)
        self.create(table)
        self.tables.append(table)
        if not empty:
            self.insert(table, self.rows)
        return table

    def children(self, table):
        return [child for child in self.tables if any(column.parent is table for column in child.columns)]

    def stands_alone(self, table):
        return not self.children(table) and not any(column.parent for column in table.columns)

    # Rows

    def ids(self, table):
        return [id for (id,) in self.execute(f"SELECT {self.quoted(table.id)} FROM {table.name} ORDER BY 1")]

    def some_ids(self, table, number):
        """Those of existing rows. Rows are inserted if the table has too few."""
        if (lacking := number - len(self.ids(table))) > 0:
            self.insert(table, lacking)
        return self.chance.sample(self.ids(table), number)

    def new_id(self, table):
        table.last_id += 1
        return table.last_id + PARTITION_IDS * self.chance.choice(list(table.partitions) or [0])

    def where(self, table, id):
        return f"WHERE {self.quoted(table.id)} = {id}"

    def value(self, column):
        if column.parent:
            return str(self.chance.choice(self.ids(column.parent) or ["NULL"]))
        if column.default and self.chance.random() < 0.2:
            return "DEFAULT"
        return "NULL" if column.nullable and self.chance.random() < 0.15 else column.type.value(self.chance)

    def insert(self, table, number=1):
        rows = [
            ", ".join(str(self.new_id(table)) if column is table.id else self.value(column) for column in table.stored)
            for _ in range(number)
        ]
        if not table.key and self.chance.random() < 0.3:
            rows.append(rows[-1])
        self.execute(f"INSERT INTO {table.name} ({self.listed(table.stored)}) VALUES ({'), ('.join(rows)})")

    def write(self, table):
        """One insert, update or delete. A table without a key gets only inserts."""
        ids, roll = self.ids(table), self.chance.random()
        if not table.key or not ids or (roll < 0.35 and len(ids) < 2 * self.rows):
            self.insert(table)
        elif roll < 0.8:
            columns = self.chance.sample(table.values, min(2, len(table.values)))
            changes = ", ".join(f"{self.quoted(column)} = {self.value(column)}" for column in columns)
            self.execute(f"UPDATE {table.name} SET {changes} {self.where(table, self.chance.choice(ids))}")
        else:
            self.execute(f"DELETE FROM {table.name} {self.where(table, self.chance.choice(ids))}")
        time.sleep(self._pause)

    def carry_on(self, table):
        """The writes that fall between two statements of a migration. There may be none."""
        if not self._in_transaction:
            for _ in range(self.chance.randrange(3)):
                self.write(table)
