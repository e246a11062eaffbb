"""Reads the traces that TRUNCATE and a changed ENUM or SET leave in MySQL's catalog.

TRUNCATE gives the table a new id in InnoDB and sets its AUTO_INCREMENT back. So may a rebuild, but that also moves its
CREATE_TIME. Only a user with the privilege PROCESS sees the id.
"""

import re
from contextlib import suppress

from lakefeed.connectors.catalog import CatalogColumn, CatalogFile, TableCatalog
from lakefeed.connectors.mysql.ddl import MYSQL_DDL
from lakefeed.connectors.source import Source
from lakefeed.connectors.sql_source import SqlSource, as_sql
from lakefeed.errors import UsageError

# CREATE_TIME is in whole seconds, so within its own second it may yet stand for a later ALTER too.
_TABLE = """
SELECT FLOOR(UNIX_TIMESTAMP(NOW(3)) * 1000), IF(create_time < NOW(), CONCAT(@@server_id, '/', create_time), ''),
    @@version
FROM information_schema.tables WHERE {this_table}
"""
_COLUMNS = """
SELECT column_name, data_type, column_type FROM information_schema.columns
WHERE {this_table} AND data_type IN ('enum', 'set') ORDER BY ordinal_position
"""
_INNODB_ID = "SELECT MIN(table_id) FROM information_schema.{view} WHERE SUBSTRING_INDEX(name, '#', 1) = {name}"
_COUNTER = re.compile(r"^\) ENGINE=\w+(?: AUTO_INCREMENT=(\d+))?", re.MULTILINE)


def read_catalog(source: Source) -> TableCatalog:
    source = as_sql(source)
    schema, table = map(source.sql.string, (source.address.schema, source.address.table))
    this_table = f"table_schema = {schema} AND table_name = {table}"
    found = source.query(_TABLE.format(this_table=this_table))
    if not found:
        return TableCatalog(source.name, source.index, 0, {})
    [(_, last_altered, version)] = found
    labelled = (map(str, row) for row in source.query(_COLUMNS.format(this_table=this_table)))
    columns = {
        name: CatalogColumn(name, type, labels=_labels(spelled), is_set=type == "set")
        for name, type, spelled in labelled
    }
    number, counter = _innodb_id(source, str(version)), _counter(source)
    # An ALTER between these statements would have given the table a new id under its old time.
    [(read_ms, altered_by_now, _)] = source.query(_TABLE.format(this_table=this_table)) or found
    last_altered = str(last_altered) if altered_by_now == last_altered else ""
    file = CatalogFile(source.name, number, counter=counter, last_altered=last_altered)
    return TableCatalog(source.name, source.index, int(read_ms or 0), columns, files={"": file})


def _labels(spelled: str) -> dict[str, str]:
    """A label has no id but its text."""
    words = (token for tokens in MYSQL_DDL.statements(spelled) for token in tokens)
    return {word.value: word.value for word in words if word.kind == "text"}


def _innodb_id(source: SqlSource, version: str) -> int:
    """The least of its partitions', or 0 if it is not known."""
    view = "innodb_sys_tables" if "mariadb" in version.lower() or version.startswith("5.") else "innodb_tables"
    name = source.sql.string(f"{source.address.schema}/{source.address.table}")
    with suppress(UsageError):
        return int(source.query(_INNODB_ID.format(view=view, name=name))[0][0] or 0)
    return 0


def _counter(source: SqlSource) -> int:
    """information_schema has it only from a cache. A user with rights to single columns does not see it at all."""
    with suppress(UsageError):
        if options := _COUNTER.search(str(source.query(f"SHOW CREATE TABLE {source.quoted_name}")[0][1])):
            return int(options[1] or 1)
    return 0
