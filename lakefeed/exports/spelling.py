"""MOVED to `Connector.as_streamed`."""

import pyarrow as pa

from lakefeed.model.types import Column


def as_streamed(cells: pa.Array, column: Column, dialect: str | None) -> pa.Array:
    from lakefeed.connectors import connector_for

    return connector_for(dialect).as_streamed(cells, column)
