"""From the documents of a collection or an export to rows, without what the connector keeps out of Kafka."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from lakefeed.config import Table
from lakefeed.connectors.address import fits
from lakefeed.connectors.mongodb.documents import ID, id_text, text_of
from lakefeed.errors import UsageError
from lakefeed.model.types import DOCUMENT_COLUMN, Column, Definition, Type, arrow_schema

DEFINITION = Definition((Column(ID, Type("text"), nullable=False), DOCUMENT_COLUMN), key=(ID,))
_SCHEMA = arrow_schema(list(DEFINITION.columns))


class DocumentRows:
    def __init__(self, table: Table, captured: str) -> None:
        """`captured` is database.collection."""
        if _paths(table, "field.renames", captured):
            raise UsageError(
                f"The connector's field.renames changes the documents of {captured}, so they cannot be read otherwise.",
                "Take the collection out of that setting, on the connector and under the table's `debezium`.",
            )
        self.excluded = _paths(table, "field.exclude.list", captured)

    def batch(self, documents: Iterable[dict[str, Any]]) -> pa.RecordBatch:
        ids, texts = [], []
        for document in documents:
            ids.append(id_text(document[ID]))
            for path in self.excluded:
                _remove(document, path)
            texts.append(text_of(document))
        return pa.record_batch([ids, texts], schema=_SCHEMA)


def _paths(table: Table, setting: str, captured: str) -> list[list[str]]:
    """Each item of the setting is database.collection.path, where `*` in the first two stands for any text."""
    items = (item.strip().split(".") for item in table.debezium.get(setting, "").split(","))
    return [parts[2:] for parts in items if parts[2:] and fits(".".join(parts[:2]).lower(), captured.lower())]


def _remove(document: dict[str, Any], path: Sequence[str]) -> None:
    """As the connector does, it follows the path into the documents of an array, but not into an array of arrays."""
    if len(path) == 1:
        document.pop(path[0], None)
        return
    member = document.get(path[0])
    for inner in member if isinstance(member, list) else [member]:
        if isinstance(inner, dict):
            _remove(inner, path[1:])
