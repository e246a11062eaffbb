"""`mask`: columns, or members of documents, that are dropped or hashed before anything is written to the lake."""

from collections.abc import Iterable, Mapping
from itertools import permutations

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.config.targets import Hash, Masking
from lakefeed.debezium.schemas import Schema, unescape
from lakefeed.errors import TableStopped
from lakefeed.model.types import DOCUMENT_COLUMN, Column, Type, holds_documents
from lakefeed.transforms.document_mask import DocumentMask, lies_within, steps_of
from lakefeed.transforms.hashes import hasher, identity

DROPPED = "drop"
HASHED_DEFAULT = "masked"  # what `declared` says of a column whose default is hashed already
# Every message format, export and scan spells these alike, so one value gets one hash.
_HASHABLE = ("text", "int8", "int16", "int32", "int64", "uint64")


class Mask:
    """A table's `mask`. Columns go by the source's names, whatever their case.

    In a table of documents each name is a path instead. `_id` is both that and a column.
    """

    def __init__(self, table: Table) -> None:
        self._table, self._settings = table, table.mask or Masking()
        self._dropped = {name.lower() for name in self._settings.drop}
        self._rules = {rule.column.lower(): rule for rule in self._settings.hash}
        self._how = dict.fromkeys(self._dropped, DROPPED) | {name: identity(rule) for name, rule in self._rules.items()}

    @property
    def hows(self) -> dict[str, str]:
        """`how` of each masked column, by its name in lower case."""
        return dict(self._how)

    def rule(self, name: str) -> Hash | None:
        return self._rules.get(self._folded(name))

    def how(self, name: str) -> str | None:
        """What is done to the column: DROPPED, the `identity` of its hash, or None if it is stored as it is."""
        return self._how.get(self._folded(name))

    def of_documents(self, stored: Iterable[Schema] = ()) -> DocumentMask:
        """For a table that holds documents. The paths that `stored` rows were masked by count as seen."""
        self._require_paths()
        rules = ((path, self._rules.get(path)) for path in self._how)
        documents = DocumentMask({path: hasher(rule) if rule else None for path, rule in rules})
        documents.seen.update(path for schema in stored if not schema.unproven for path, _ in schema.hidden)
        return documents

    def require_seen(self, documents: DocumentMask) -> None:
        """A document need not have every member, but a path that none has had may be misspelt."""
        if unseen := sorted(self._how.keys() - documents.seen - set(map(str.lower, self._settings.optional))):
            raise TableStopped(
                f"`mask` names {unseen[0]!r}, which no document of {self._table.name} has had so far. If it is "
                "misspelt, the member would be stored in the clear.",
                "Correct the path, which starts inside the document, as customer.email does. If it is right, and only "
                "some documents have it, list it in `mask.optional`.",
            )

    def edited_paths(self, hidden: Mapping[str, str]) -> list[str]:
        """Those that documents which were stored with this `Schema.hidden` do not have masked as the config says."""
        return sorted(path for path in {*self._how, *hidden} if self._how.get(path) != hidden.get(path))

    def covering(self, path: str) -> str | None:
        """The masked path that hides the member at `path`, if one does."""
        self._require_paths()
        return next((own for own in self._how if lies_within(steps_of(path), steps_of(own))), None)

    def removes(self, path: str) -> bool:
        """Whether masked documents never have the member: it is dropped, or lies inside one that is hashed whole."""
        own = self.covering(path)
        return own is not None and (self._how[own] == DROPPED or not lies_within(steps_of(own), steps_of(path)))

    def _require_paths(self) -> None:
        try:
            steps = {path: steps_of(path) for path in self._how}
        except ValueError as error:
            raise TableStopped(f"{self._table.name} holds documents, and in its `mask` {error}.") from None
        if self.how(DOCUMENT_COLUMN.name):
            raise TableStopped(
                f"The `mask` of {self._table.name} names `document`, which is the column of whole documents.",
                """Name their members, as in customer.email. For a member called document, write '"document"'.""",
            )
        if in_key := [path for path in steps if steps[path][0] == "_id" and path != "_id"]:
            raise TableStopped(
                f"`mask` names {in_key[0]!r}, which the key of {self._table.name} would still hold in the clear.",
                "Hash the whole `_id`, with hmac or sha-256.",
            )
        for inner, outer in permutations(steps, 2):
            if outer in self._rules and lies_within(steps[inner], steps[outer]):
                raise TableStopped(
                    f"The `mask` of {self._table.name} names {inner!r}, which the hash of {outer!r} covers too.",
                    "Keep one of the two.",
                )

    def require_present(self, names: Iterable[str], among: Iterable[str] | None = None) -> None:
        """Stops the table unless `names` has every masked column, or every one of them that is `among` some.

        A misspelt or renamed column would otherwise reach the lake in the clear.
        """
        masked = self._how.keys() if among is None else self._how.keys() & map(self._folded, among)
        known = {*map(self._folded, names), *(name.lower() for name in self._settings.optional)}
        if absent := sorted(masked - known):
            raise TableStopped(
                f"`mask` names {absent[0]!r}, and rows of {self._table.name} have no such column.",
                "Correct the name. If the column was added, dropped or renamed, mask it under each of its names, "
                "and list those in `mask.optional`.",
            )

    def require_spelt_right(self, key: Iterable[str], seen: Iterable[str]) -> None:
        """For a delete that has only its key. Until a masked name is `seen` in a row, it may be meant for the key."""
        clear = [name for name in key if not self.how(name)]
        known = {*map(self._folded, seen), *(name.lower() for name in self._settings.optional)}
        if clear and (unseen := sorted(self._how.keys() - known)):
            raise TableStopped(
                f"`mask` names {unseen[0]!r}, which no row of {self._table.name} has had yet, so it may be a "
                f"misspelling of the key column {clear[0]!r}, which a delete would store in the clear.",
                "Correct the name. If it is right, the table goes on with its next whole row, or after "
                f"`lakefeed snapshot {self._table.name}`, or once the name is in `mask.optional`.",
            )

    def require_hashable(self, column: Column) -> None:
        if not is_hashable(column):
            raise TableStopped(
                f"`mask` hashes text and integers, and {column.name!r} of {self._table.name} is {column.type}.",
                "Drop it in `mask`, or hash it in a `transform`.",
            )

    def require_usable_key(self, schema: Schema) -> None:
        for name in schema.key:
            if self.how(name) in (DROPPED, "murmurhash3"):
                raise TableStopped(
                    f"With this `mask` of the key column {name!r}, rows of {self._table.name} cannot be told apart.",
                    "Hash it with hmac or sha-256.",
                )

    def schema(self, schema: Schema) -> Schema:
        """The schema of the masked rows. It keeps the source's types, and records in `hidden` what was done."""
        self.require_usable_key(schema)
        names = dict.fromkeys([*schema.names, *(column.name for column in schema.columns)])
        if holds_documents(schema.columns):
            names = dict.fromkeys(sorted(self._how))
        return replace(
            schema,
            names=tuple(name for name in schema.names if self.how(name) != DROPPED),
            columns=tuple(self._column(column) for column in schema.columns if self.how(column.name) != DROPPED),
            source_types=tuple(pair for pair in schema.source_types if self.how(pair[0]) != DROPPED),
            hidden=tuple((name, how) for name in names if (how := self.how(name))),
        )

    def rows(self, rows: pa.Table) -> pa.Table:
        """Masks the typed rows of a snapshot or a repair."""
        rows = rows.select([name for name in rows.column_names if self.how(name) != DROPPED])
        for at, name in enumerate(rows.column_names):
            if rule := self.rule(name):
                rows = rows.set_column(at, name, hashed_column(rule, rows[name]))
        return rows

    def _column(self, column: Column) -> Column:
        if rule := self.rule(column.name):
            self.require_hashable(column)
            return with_hashed_default(column, rule)
        return column

    def _folded(self, name: str) -> str:
        return unescape(name, self._table.debezium).lower()


def is_hashable(column: Column) -> bool:
    return is_hashable_type(column.type) and column.wire == "plain"


def is_hashable_type(type: Type) -> bool:
    return type.kind in _HASHABLE


def hashed_column(rule: Hash, values: pa.ChunkedArray) -> pa.Array:
    """Of typed values. Each gets the hash that ingest gives it."""
    digest = hasher(rule)
    return pa.array([None if value is None else digest(as_sent(value)) for value in values.to_pylist()], pa.string())


def with_hashed_default(column: Column, rule: Hash) -> Column:
    value = None if column.default is None else msgspec.json.decode(column.default)
    if value is None or column.declared == HASHED_DEFAULT:
        return column
    return replace(column, default=f'"{hasher(rule)(str(value))}"', declared=HASHED_DEFAULT)


def as_sent(value: str | int) -> str:
    """Debezium sends an unsigned BIGINT from 2^63 on as a negative number."""
    if isinstance(value, str):
        return value
    return str(int(value) - (1 << 64) if value >= 1 << 63 else int(value))
