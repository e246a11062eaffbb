"""The wiring of table models: which `TableModel` a table has. The jobs import this module, and `table` does not.

To add a model, write a function here that creates it with the class that reads its source, list that function in
`_MODELS`, and have the config's `Table.model` give its name.
"""

from collections.abc import Callable

from lakefeed.config import Table
from lakefeed.relational.access import RelationalAccess
from lakefeed.table.model import TableModel
from lakefeed.table.whole_rows.model import WholeRows


def _whole_rows() -> TableModel:
    return WholeRows(RelationalAccess)


def _cassandra_cells() -> TableModel:
    # Imported here for the CLI's start-up: a lake without Cassandra tables does not load that package.
    from lakefeed.cassandra.access.access import CassandraAccess  # noqa: PLC0415 (start-up)
    from lakefeed.cassandra.model import CassandraCells  # noqa: PLC0415 (start-up)

    return CassandraCells(CassandraAccess)


_MODELS: dict[str, Callable[[], TableModel]] = {"rows": _whole_rows, "cells": _cassandra_cells}


def model_of(table: Table) -> TableModel:
    return _MODELS[table.model]()


def all_models() -> list[TableModel]:
    return [create() for create in _MODELS.values()]
