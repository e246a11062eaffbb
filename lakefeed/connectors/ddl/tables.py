"""Follows a SQL file's CREATE and ALTER statements to the tables that they leave."""

from copy import copy
from dataclasses import dataclass, field, replace

from lakefeed.connectors.ddl.dialect import DdlDialect
from lakefeed.connectors.ddl.sqltext import (
    Name,
    Tokens,
    bracketed,
    find,
    outermost,
    split_commas,
    starts,
    without,
)
from lakefeed.errors import TableStopped
from lakefeed.model.types import Column, Definition

# The words with which the options after a column's type, or after its default, can begin.
_AFTER_TYPE = {
    *("NOT", "NULL", "DEFAULT", "PRIMARY", "KEY", "UNIQUE", "CHECK", "REFERENCES", "CONSTRAINT", "GENERATED", "AS"),
    *("COMMENT", "AUTO_INCREMENT", "ON", "COLLATE", "INVISIBLE", "VISIBLE", "STORAGE", "COMPRESSION", "COMPRESSED"),
    *("SRID", "COLUMN_FORMAT", "FIRST", "AFTER", "USING"),
}
_CASCADES = [f"ON {event} {action}" for event in ("DELETE", "UPDATE") for action in ("CASCADE", "SET NULL")]
_COMPUTED = "computed()"  # stands for any default that is not a constant


@dataclass(frozen=True)
class _Declaration:
    name: str
    type: str
    nullable: bool = True
    default: str | None = None
    generated: bool = False  # from other columns, unlike an identity
    added_default: str | None = None  # the one that ADD COLUMN gave it, whatever became of it


@dataclass
class DeclaredTable:
    """A table as its statements spell it.

    Only `definition` looks the types up, so an unknown type in one table does not stop the file's other tables.
    """

    name: Name
    dialect: DdlDialect
    columns: dict[str, _Declaration] = field(default_factory=dict)  # by the dialect's `column_key`
    key: tuple[str, ...] = ()
    cascades: dict[str, list[str]] = field(default_factory=dict)  # by foreign key: "ON DELETE CASCADE"
    replica_identity_full: bool = False

    def definition(self) -> Definition:
        missing = [name for name in self.key if self.dialect.column_key(name) not in self.columns]
        if missing or not self.columns:
            lacks = f"the key column {missing[0]!r}" if missing else "its columns"
            raise TableStopped(f"The definition of {self.name[-1]} lacks {lacks}.", "Write out the CREATE TABLE.")
        key = tuple(self.columns[self.dialect.column_key(name)].name for name in self.key)
        generated = [given.name for given in self.columns.values() if given.generated and given.name not in key]
        left_out = () if self.dialect.streams_generated_columns else tuple(generated)
        columns, added_values = [], []
        for given in self.columns.values():
            if given.name in left_out:
                continue
            columns.append(self._column(replace(given, nullable=False) if given.name in key else given))
            if given.added_default and (value := self._column(replace(given, default=given.added_default)).default):
                added_values.append((given.name, value))
        return Definition(tuple(columns), key, generated=left_out, added_values=tuple(added_values))

    def _column(self, given: _Declaration) -> Column:
        return self.dialect.column(given.name, given.type, nullable=given.nullable, default_sql=given.default)


class DdlScript:
    """The tables that a series of statements leaves. Statements about anything else are passed over."""

    def __init__(self, sql: str, dialect: DdlDialect) -> None:
        self.dialect = dialect
        self.tables: dict[Name, DeclaredTable] = {}
        self._by_last_name: dict[str, dict[Name, None]] = {}
        self._types: dict[str, _Declaration] = {}  # the enums, ranges and domains that were created
        self.apply(sql)

    def apply(self, sql: str, database: str | None = None) -> None:
        """Follows more statements. `database` is that of the tables that they name without one."""
        self._database: Name = (database,) if database else ()
        for statement in self.dialect.statements(sql):
            # People paste several CREATE TABLE without a semicolon between them.
            cuts = [i for i in outermost(statement) if i and starts(statement[i : i + 2], "CREATE TABLE")]
            for start, end in zip([0, *cuts], [*cuts, len(statement)], strict=True):
                self._follow(statement[start:end])

    def named(self, name: str) -> list[DeclaredTable]:
        """The tables that `name`, with or without its database, may mean. The exact case wins."""
        parts = tuple(name.split("."))
        return self._matching(parts) or self._matching((name,))

    def _matching(self, name: Name) -> list[DeclaredTable]:
        def same(a: Name, b: Name) -> bool:
            return all(x.lower() == y.lower() for x, y in zip(a[::-1], b[::-1], strict=False))

        known = self._by_last_name.get(name[-1].lower(), {}) if name else {}
        found = [self.tables[other] for other in known if other in self.tables and same(name, other)]
        return [table for table in found if table.name[-1] == name[-1]] or found

    def _follow(self, tokens: Tokens) -> None:
        if starts(tokens, "USE"):
            self._database = self.dialect.qualified_name(tokens[1:])[0]
        elif starts(tokens, "CREATE"):
            tokens = without(tokens, "CREATE", "OR REPLACE", "UNLOGGED")
            name, rest = self.dialect.qualified_name(without(tokens[1:], "IF NOT EXISTS"))
            if name and starts(tokens, "TABLE"):
                self._create(name if len(name) > 1 else self._database + name, rest)
            elif name and starts(tokens, "TYPE") and (starts(rest, "AS ENUM") or starts(rest, "AS RANGE")):
                self._types[name[-1]] = _Declaration("", rest[1].value)
            elif name and starts(tokens, "DOMAIN"):
                self._types[name[-1]] = self._declaration("", without(rest, "AS"))
        else:
            name, clauses = alter_clauses(tokens, self.dialect)
            for table in self._matching(name if len(name) != 1 else self._database + name)[-1:]:
                for clause in clauses:
                    self._alter(table, clause)

    def _register(self, table: DeclaredTable) -> None:
        self.tables[table.name] = table
        self._by_last_name.setdefault(table.name[-1].lower(), {})[table.name] = None

    def _create(self, name: Name, tokens: Tokens) -> None:
        table = DeclaredTable(name, self.dialect)
        if starts(tokens, "LIKE") or starts(tokens, "PARTITION OF"):
            self._inherit(table, without(tokens, "LIKE", "PARTITION OF"), with_key=True)
        elif starts(tokens, "("):
            body, options = bracketed(tokens)
            if starts(options, "INHERITS"):
                for parent in split_commas(bracketed(options)[0]):
                    self._inherit(table, parent, with_key=False)
            for element in split_commas(body):
                if starts(element, "LIKE"):
                    self._inherit(table, element[1:], with_key=find(element, "INCLUDING ALL") is not None)
                else:
                    self._add(table, element)
        self._register(table)

    def _inherit(self, table: DeclaredTable, tokens: Tokens, with_key: bool) -> None:
        for parent in self._matching(self.dialect.qualified_name(tokens)[0])[-1:]:
            table.columns |= parent.columns
            table.key = parent.key if with_key else table.key

    def _add(self, table: DeclaredTable, tokens: Tokens) -> None:
        """Adds a column or a constraint."""
        if find(tokens, "REFERENCES") is not None:
            named = starts(tokens, "CONSTRAINT") and not starts(tokens[1:], "FOREIGN")
            constraint = tokens[1].value if named else f"{table.name[-1]}_ibfk_{len(table.cascades) + 1}"
            table.cascades[constraint] = [action for action in _CASCADES if find(tokens, action) is not None]
        primary = find(tokens, "PRIMARY KEY")
        if any(starts(tokens, words) for words in self.dialect.constraint_starts):
            if primary is not None:
                parts = split_commas(bracketed(tokens[primary:])[0])
                table.key = tuple(self.dialect.identifier(part[0]) for part in parts)
        elif tokens:
            name = self.dialect.identifier(tokens[0])
            table.columns[table.dialect.column_key(name)] = self._declaration(name, tokens[1:])
            table.key = table.key if primary is None else (name,)

    def _declaration(self, name: str, tokens: Tokens) -> _Declaration:
        """From what follows a column's name. A domain is replaced by its base type, and lends its default."""
        end = _clause_end(tokens)
        type_name, suffix = self.dialect.qualified_name(tokens[:end])
        base = self._types.get(type_name[-1] if type_name else "") or _Declaration("", ".".join(type_name))
        type = " ".join([base.type, *(token.sql for token in suffix)]).replace("- ", "-")
        options, default = tokens[end:], None if suffix else base.default
        if any(find(options, word) is not None for word in ("GENERATED", "AS", "AUTO_INCREMENT")):
            default = _COMPUTED
        elif (at := find(options, "DEFAULT")) is not None and options[at - 1].keyword != "SET":
            value = options[at + 1 :]
            default = _sql(value[: _clause_end(value)])
        generated = find(options, "ALWAYS AS") is not None and find(options, "AS IDENTITY") is None
        return _Declaration(name, type, find(options, "NOT NULL") is None, default, generated)

    def _alter(self, table: DeclaredTable, clause: Tokens) -> None:
        verb, rest = clause[0].keyword, without(clause[1:], "COLUMN", "IF EXISTS", "IF NOT EXISTS")
        column_key = table.dialect.column_key(self.dialect.identifier(rest[0])) if rest else ""
        if verb == "ADD":
            for element in split_commas(bracketed(rest)[0]) if starts(rest, "(") else [rest]:
                known = set(table.columns)
                self._add(table, element)
                for new in table.columns.keys() - known:
                    table.columns[new] = replace(table.columns[new], added_default=table.columns[new].default)
        elif verb == "REPLICA":
            table.replica_identity_full = starts(rest, "IDENTITY FULL")
        elif starts(clause, "DROP FOREIGN KEY") or starts(clause, "DROP CONSTRAINT"):
            table.cascades.pop(clause[-1].value, None)
        elif starts(clause, "DROP PRIMARY KEY"):
            table.key = ()
        elif starts(clause, "RENAME TO") and len(clause) > 2:
            renamed = copy(self.tables.pop(table.name, table))
            renamed.name = table.name[:-1] + self.dialect.qualified_name(clause[2:])[0][-1:]
            self._register(renamed)
        elif column_key not in table.columns or (
            verb == "DROP" and clause[1].keyword in self.dialect.constraint_starts
        ):
            return
        elif verb == "DROP":
            del table.columns[column_key]
        elif verb == "MODIFY":
            self._add(table, rest)
        elif verb == "CHANGE" and len(rest) > 2:
            _rename(table, column_key, rest[1].value)
            self._add(table, rest[1:])
        elif verb == "RENAME" and len(rest) == 3:
            _rename(table, column_key, self.dialect.identifier(rest[2]))
        elif verb == "ALTER":
            table.columns[column_key] = self._altered(table.columns[column_key], rest[1:])

    def _altered(self, column: _Declaration, action: Tokens) -> _Declaration:
        if starts(action, "SET DEFAULT") or starts(action, "DROP DEFAULT"):
            return replace(column, default=_sql(action[2:]) or None)
        if starts(action, "ADD GENERATED"):
            return replace(column, default=_COMPUTED)
        if starts(action, "DROP EXPRESSION"):
            return replace(column, generated=False)
        if starts(action[1:], "NOT NULL"):
            return replace(column, nullable=starts(action, "DROP"))
        if starts(without(action, "SET DATA"), "TYPE"):
            return replace(column, type=self._declaration("", without(action, "SET DATA", "TYPE")).type)
        return column


def alter_clauses(tokens: Tokens, dialect: DdlDialect) -> tuple[Name, list[Tokens]]:
    """The table and the clauses of an ALTER TABLE; nothing for another statement."""
    if starts(tokens, "SET STATEMENT"):
        tokens = tokens[find(tokens, "ALTER") or 0 :]
    rest = without(tokens, "ALTER", "ONLINE", "IGNORE")
    if not starts(tokens, "ALTER") or not starts(rest, "TABLE"):
        return (), []
    name, rest = dialect.qualified_name(without(rest, "TABLE", "IF EXISTS", "ONLY"))
    return name, split_commas(rest[2:] if starts(rest, "WAIT") else without(rest, "NOWAIT"))


def _rename(table: DeclaredTable, column_key: str, name: str) -> None:
    columns = [replace(column, name=name) if at == column_key else column for at, column in table.columns.items()]
    table.columns = {table.dialect.column_key(column.name): column for column in columns}
    table.key = tuple(name if table.dialect.column_key(part) == column_key else part for part in table.key)


def _clause_end(tokens: Tokens) -> int:
    """Where a type or a default ends and the column's next option begins."""
    return next((i for i in outermost(tokens) if i and tokens[i].keyword in _AFTER_TYPE), len(tokens))


def _sql(tokens: Tokens) -> str:
    return " ".join(token.sql for token in tokens)
