"""The wiring of table models: which `TableModel` a table has. The jobs import this module, and `table` does not."""

from lakefeed.cassandra.model import CassandraCells
from lakefeed.config import Table
from lakefeed.table.model import TableModel
from lakefeed.table.whole_rows.model import WholeRows

MODELS: dict[str, TableModel] = {model.name: model for model in (WholeRows(), CassandraCells())}


def model_of(table: Table) -> TableModel:
    return MODELS[table.model]
