"""MOVED to `Connector.ddl`."""

from typing import Any

from lakefeed.connectors.registry import connector_for
from lakefeed.model.types import Column


def declared_column(name: str, dialect: str, *arguments: Any, **options: Any) -> Column:
    return connector_for(dialect).ddl.column(name, *arguments, **options)


def with_default(column: Column, dialect: str, sql: str, length: int | None = None) -> Column:
    return connector_for(dialect).ddl.with_default(column, sql, length)
