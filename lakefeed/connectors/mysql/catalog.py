"""Reads the labels of a MySQL table's ENUM and SET columns. The schema-change topic reports what else befalls it."""

from lakefeed.connectors.catalog import CatalogColumn, TableCatalog
from lakefeed.connectors.mysql.ddl import MYSQL_DDL
from lakefeed.connectors.source import Source

_COLUMNS = """
SELECT FLOOR(UNIX_TIMESTAMP(NOW(3)) * 1000), column_name, data_type, column_type FROM information_schema.columns
WHERE table_schema = {schema} AND table_name = {table} ORDER BY ordinal_position
"""


def read_catalog(source: Source) -> TableCatalog:
    schema, table = map(source.sql.string, (source.address.schema, source.address.table))
    rows = [tuple(map(str, row)) for row in source.query(_COLUMNS.format(schema=schema, table=table))]
    columns = {
        name: CatalogColumn(name, type, labels=_labels(spelled), is_set=type == "set")
        for _, name, type, spelled in rows
        if type in ("enum", "set")
    }
    return TableCatalog(source.name, source.index, int(rows[0][0]) if rows else 0, columns)


def _labels(spelled: str) -> dict[str, str]:
    """A label has no id but its text."""
    words = (token for tokens in MYSQL_DDL.statements(spelled) for token in tokens)
    return {word.value: word.value for word in words if word.kind == "text"}
