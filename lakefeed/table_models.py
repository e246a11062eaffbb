"""The wiring of table models: which `TableModel` a table has. The jobs import this module, and `table` does not."""

from lakefeed.cassandra.access.access import CassandraAccess
from lakefeed.cassandra.model import CassandraCells
from lakefeed.config import Table
from lakefeed.relational.access import RelationalAccess
from lakefeed.table.model import TableModel
from lakefeed.table.whole_rows.model import WholeRows

# To add a model, list it here with the class that reads its source, and let the config's `Table.model` give its name.
_ALL = (
    WholeRows(RelationalAccess),
    CassandraCells(CassandraAccess),
)
MODELS: dict[str, TableModel] = {model.name: model for model in _ALL}


def model_of(table: Table) -> TableModel:
    return MODELS[table.model]


def all_models() -> list[TableModel]:
    return list(MODELS.values())
