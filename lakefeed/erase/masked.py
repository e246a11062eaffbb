"""What selecting by a masked column means: the lake holds a hash of its values, or nothing."""

from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from lakefeed.config.documents import TypedColumn
from lakefeed.debezium.schemas import unescape
from lakefeed.erase.stored_table import StoredTable
from lakefeed.errors import UsageError
from lakefeed.model.types import DOCUMENT_COLUMN
from lakefeed.table.source_shards import masked_columns
from lakefeed.transforms.mask import DROPPED, Mask


class MaskedColumns:
    """Its methods take the columns' present names, or those of `members` of the table's documents."""

    def __init__(self, stored: StoredTable, members: Mapping[str, TypedColumn] = {}) -> None:
        self._stored, self._mask = stored, Mask(stored.table)
        self._source_names = {column.name.lower(): column.source_name for column in stored.columns}
        self._source_names |= {name.lower(): self._mask.covering(own.path) or "" for name, own in members.items()}
        self._removed = {name.lower() for name, own in members.items() if self._mask.removes(own.path)}

    def is_hashed(self, name: str) -> bool:
        return self._mask.rule(self._source_name(name)) is not None

    def is_dropped(self, name: str) -> bool:
        is_column = name.lower() in self._source_names
        return name.lower() in self._removed if is_column else self._mask.how(name) == DROPPED

    def hashes(self, name: str, values: Sequence[str | None] | Sequence[int]) -> list[str | None]:
        return list(self._mask.rows(pa.table({self._source_name(name): _as_array(values)}))[0].to_pylist())

    def require_stored(self, names: Iterable[str]) -> None:
        for name in filter(self.is_dropped, names):
            raise UsageError(
                f"`mask` drops {name!r}, so the lake cannot find rows of {self._stored.name} by it.",
                "Look their keys up in the source, and erase by those.",
            )

    def warnings(self, names: Iterable[str], *, has_misses: bool) -> list[str]:
        """Why selecting by these columns may miss rows, or take others."""
        table, raw, found = self._stored.table, self._stored.raw(), []
        hidden = {pair for id in raw.state.schema_ids for pair in raw.schema(id).hidden}
        by_connector = {name.lower() for name in masked_columns(table, raw)}
        published_as_hash = {rule.name.lower() for rule in table.transform.hash} if table.transform else set()
        for name in names:
            if has_misses and name.lower() in published_as_hash:
                found.append(f"`transform` publishes a hash of {name}, but rows are found by the source's values.")
            source_name = self._source_name(name).lower()
            if has_misses and source_name == DOCUMENT_COLUMN.name and table.mask and self._stored.holds_documents:
                found.append(
                    f"`mask` hides {', '.join(self._mask.hows)} in the documents. The source's value of a hashed "
                    "member finds them only as in document ->> '$.customer.email' = '…'."
                )
            stored_as = {how for own, how in hidden if unescape(own, table.debezium).lower() == source_name}
            if stored_as - {self._mask.how(source_name)}:
                found.append(f"Some rows were stored under another `mask` of {name}, and its values do not find them.")
            if source_name in by_connector:
                found.append(f"The connector masks {name}, so the source's values of it find no row. Erase by the key.")
            if self._mask.how(source_name) == "murmurhash3":
                found.append(f"{name} is stored as a hash of 32 bits, which the values of other rows may share.")
        return found

    def _source_name(self, name: str) -> str:
        return self._source_names.get(name.lower(), name)


def _as_array(values: Sequence[str | None] | Sequence[int]) -> pa.Array:
    return pa.array(values, pa.decimal128(38) if any(isinstance(value, int) for value in values) else pa.string())
