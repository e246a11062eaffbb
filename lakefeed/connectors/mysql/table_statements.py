"""What a MySQL statement does to tables as a whole.

The binlog has no row events for any of this. Debezium's list of changed tables leaves out a renamed table's old name
and the table that a partition is exchanged with, so the statement's text is read.
"""

import re
from dataclasses import dataclass, field

from lakefeed.connectors.ddl.sqltext import Name, Tokens, find, split_commas, starts, without
from lakefeed.connectors.ddl.tables import alter_clauses
from lakefeed.connectors.mysql.alterations import executed
from lakefeed.connectors.mysql.ddl import MYSQL_DDL
from lakefeed.connectors.schema_changes import UnloggedChange

# Clauses of ALTER TABLE after which some rows are gone, and those after which other rows may be there too.
_REMOVING = (
    "DROP PARTITION",
    "TRUNCATE PARTITION",
    "CONVERT PARTITION",
    "DISCARD TABLESPACE",
    "DISCARD PARTITION",
    "DROP SYSTEM VERSIONING",
)
_REPLACING = ("EXCHANGE PARTITION", "CONVERT TABLE", "IMPORT TABLESPACE", "IMPORT PARTITION")
# The names under which gh-ost, pt-online-schema-change and Spirit, LHM, Facebook's OSC and Vitess build their copies.
_COPY_NAMES = ("_{}_gho", "_+{}_new", "lhmn_{}", "__osc_new_{}", r"_vt_vrp_\w+", r"_\w+_vrepl")
_LONGEST_NAME = 64


@dataclass
class TableEffects:
    altered: list[Name] = field(default_factory=list)
    emptied: list[Name] = field(default_factory=list)
    renamed: list[tuple[Name, Name]] = field(default_factory=list)  # the old name and the new
    exchanged: list[Name] = field(default_factory=list)  # tables that swapped their rows with a partition
    dropped_databases: list[str] = field(default_factory=list)
    creates_new_table: bool = False  # It would have failed if the table had existed.


def table_effects(statement: str) -> TableEffects:
    effects = TableEffects()
    for tokens in executed(statement):
        if starts(tokens, "TRUNCATE"):
            effects.emptied.append(_name(without(tokens, "TRUNCATE", "TABLE")))
        elif starts(tokens, "CREATE OR REPLACE TABLE"):
            effects.emptied.append(_name(tokens[4:]))
        elif starts(tokens, "CREATE TABLE"):
            effects.creates_new_table = not starts(tokens[2:], "IF NOT EXISTS")
        elif starts(tokens, "RENAME TABLE") or starts(tokens, "RENAME TABLES"):
            for pair in split_commas(without(tokens[2:], "IF EXISTS")):
                effects.renamed += [(_name(pair), _name(pair[to + 1 :]))] if (to := find(pair, "TO")) else []
        elif starts(tokens, "DROP") or starts(tokens, "CREATE OR REPLACE"):
            rest = without(tokens, "DROP", "CREATE OR REPLACE")
            if starts(rest, "DATABASE") or starts(rest, "SCHEMA"):
                effects.dropped_databases += _name(without(rest[1:], "IF EXISTS"))
        else:
            _add_alteration(effects, *alter_clauses(tokens, MYSQL_DDL))
    return effects


def _add_alteration(effects: TableEffects, table: Name, clauses: list[Tokens]) -> None:
    effects.altered += [table] if table else []
    for clause in clauses:
        if starts(clause, "TRUNCATE PARTITION ALL"):
            effects.emptied.append(table)
        elif starts(clause, "EXCHANGE PARTITION") and (at := find(clause, "WITH TABLE")):
            effects.exchanged.append(_name(clause[at + 2 :]))
        elif starts(clause, "RENAME") and not any(starts(clause[1:], word) for word in ("COLUMN", "INDEX", "KEY")):
            effects.renamed.append((table, _name(without(clause[1:], "TO", "AS", "="))))


def unlogged_change(statement: str) -> UnloggedChange | None:
    """How an ALTER TABLE changed rows, if it did."""
    for tokens in executed(statement):
        for clause in alter_clauses(tokens, MYSQL_DDL)[1]:
            # Table options and algorithms need no comma before the next clause, so all its words are searched.
            if found := next((words for words in (*_REMOVING, *_REPLACING) if find(clause, words) is not None), None):
                return UnloggedChange(found, found in _REMOVING)
            engine = find(clause, "ENGINE")
            if engine is not None and "".join(_name(without(clause[engine + 1 :], "="))).upper() == "BLACKHOLE":
                return UnloggedChange("ENGINE=BLACKHOLE", only_removes=True)
        if starts(tokens, "ALTER") and starts(without(tokens, "ALTER", "ONLINE"), "IGNORE"):
            # It deletes the rows that break a new constraint, and cuts the values that no longer fit.
            return UnloggedChange("ALTER IGNORE", only_removes=True)
    return None


def is_online_copy(name: str, table: str) -> bool:
    """True if a tool for online schema changes keeps a table of this name equal to `table` until it swaps the two."""
    names = [table]
    if len(name) >= _LONGEST_NAME:  # The tools cut a name that would be too long.
        if name.startswith("_") and f"{table}_new".startswith(name.lstrip("_")):
            return True
        names += [table[:length] for length in range(_LONGEST_NAME - 12, len(table))]
    return any(re.fullmatch(form.format(re.escape(own)), name, re.IGNORECASE) for form in _COPY_NAMES for own in names)


def _name(tokens: Tokens) -> Name:
    return MYSQL_DDL.qualified_name(tokens)[0]
