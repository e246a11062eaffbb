"""From a table's `source` setting to the database tables that it names."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec

from lakefeed.config import Table
from lakefeed.connectors.address import Address
from lakefeed.connectors.base import SourceAccess
from lakefeed.connectors.registry import CONNECTORS, connector_of_url
from lakefeed.connectors.source import Source
from lakefeed.errors import UsageError
from lakefeed.remedies import ADD_SOURCE


def is_relational(table: Table) -> bool:
    """Whether the table has a `source`, and a `Connector` can read all of it. A collection counts as a relation."""
    return bool(table.source) and all(connector_of_url(url).access for url in table.source)


def parse_address(url: str) -> Address:
    access = connector_of_url(url).access
    address = access.url.address(url) if access else None
    if address is None:
        examples = [connector.access.url.table_example for connector in CONNECTORS if connector.access]
        raise UsageError("A `source` is not the URL of a table.", f"Write {' or '.join(examples)}.")
    return address


def open_sources(table: Table) -> list[Source]:
    """One source for each shard, sorted by name. None holds a connection until it is used."""
    if not is_relational(table):
        databases = [connector.title for connector in CONNECTORS if connector.access]
        raise UsageError(
            f"{table.name} has no {' or '.join(databases)} `source`.",
            ADD_SOURCE,
        )
    found: dict[tuple[str, str, str], Source] = {}
    for index, url in enumerate(table.source):
        address, access = parse_address(url), _installed_access(url, table)
        with closing(access.open(address, table, index)) as pattern:
            matches = pattern.matches() if address.is_pattern else [address]
        if not matches:
            raise UsageError(
                f"No table on {address.server} matches {address.name} in {address.database}.",
                f"Check the `source` of {table.name}, and that its user may SELECT from the tables.",
            )
        for match in matches:
            found[match.name, match.database, match.server] = access.open(match, table, index)
    return [found[place] for place in sorted(found)]


@contextmanager
def closing_all(sources: list[Source]) -> Iterator[list[Source]]:
    try:
        yield sources
    finally:
        for source in sources:
            source.close()


def _installed_access(url: str, table: Table) -> SourceAccess:
    access = connector_of_url(url).access
    assert access, "`is_relational` has been checked"
    if not find_spec(access.driver):
        raise UsageError(
            f"Reading the source of {table.name} needs a database driver.",
            f"Install it: pip install 'lakefeed[{access.extra}]'",
        )
    return access
