"""From a table's `source` setting to the tables that it names."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec

from lakefeed.config.model import Table
from lakefeed.connectors.address import Address, parse_address
from lakefeed.connectors.source import Source
from lakefeed.errors import UsageError


def is_relational(table: Table) -> bool:
    return bool(table.source) and not any(url.startswith("cassandra://") for url in table.source)


def open_sources(table: Table) -> list[Source]:
    """One source for each shard, sorted by name. None holds a connection until it is used."""
    if not is_relational(table):
        raise UsageError(
            f"{table.name} has no MySQL or PostgreSQL `source`.",
            "Add one to the table, such as mysql://reader:${PASSWORD}@host/database/table.",
        )
    found: dict[tuple[str, str, str], Source] = {}
    for index, address in enumerate(map(parse_address, table.source)):
        with closing(_source(address, table, index)) as pattern:
            matches = pattern.matches() if "*" in address.database + address.name else [address]
        if not matches:
            raise UsageError(
                f"No table on {address.server} matches {address.name} in {address.database}.",
                f"Check the `source` of {table.name}, and that its user may SELECT from the tables.",
            )
        for match in matches:
            found[match.name, match.database, match.server] = _source(match, table, index)
    return [found[place] for place in sorted(found)]


@contextmanager
def closing_all(sources: list[Source]) -> Iterator[list[Source]]:
    try:
        yield sources
    finally:
        for source in sources:
            source.close()


def _source(address: Address, table: Table, index: int) -> Source:
    if not find_spec("pymysql" if address.dialect == "mysql" else "psycopg"):
        raise UsageError(
            f"Reading the source of {table.name} needs a database driver.",
            f"Install it: pip install 'lakefeed[{address.dialect}]'",
        )
    if address.dialect == "mysql":
        from lakefeed.connectors.mysql.source import MySQLSource

        return MySQLSource(address, table, index)
    from lakefeed.connectors.postgres.source import PostgresSource

    return PostgresSource(address, table, index)
