"""What a mask does to stored values, under every name that their columns have had."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from msgspec.structs import replace

from lakefeed.config import Table
from lakefeed.config.targets import Hash, Masking, Transform
from lakefeed.debezium.schemas import Schema, unescape
from lakefeed.erase.stored_table import StoredTable
from lakefeed.errors import UsageError
from lakefeed.lake import paths
from lakefeed.lake.erasures import LateMask
from lakefeed.lake.merged import MergedTable, StoredColumn
from lakefeed.lake.raw import RawTable
from lakefeed.lake.raw_state import Floor
from lakefeed.model.types import holds_documents
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.layouts import Layout, layouts_of
from lakefeed.table.schema.renames import Namer
from lakefeed.transforms.document_mask import DocumentMask, lies_within, steps_of
from lakefeed.transforms.hashes import hasher, identity
from lakefeed.transforms.mask import DROPPED, Mask, is_hashable, with_hashed_default
from lakefeed.transforms.typed_columns import DOCUMENT


class MaskChange:
    """`record` has no secret, so the hashes themselves come from the config."""

    def __init__(self, table: Table, record: LateMask) -> None:
        self.record, self._table = record, table
        self._rules = {identity(rule): rule for rule in (table.mask or Masking()).hash}
        for name, how in record.fields.items():
            if how != DROPPED and how not in self._rules:
                raise UsageError(
                    f"A mask is being applied to {table.name}, and this config lacks its hash of {name!r}.",
                    f"Finish it with `lakefeed erase {table.name}`, under the `mask` that it began with.",
                )

    @cached_property
    def table(self) -> Table:
        """With a `mask` that has the columns' former names too."""
        fields = self.record.fields.items()
        hashes = [self.rule(how).model_copy(update={"column": name}) for name, how in fields if how != DROPPED]
        mask = Masking(drop=[name for name, how in fields if how == DROPPED], hash=hashes)
        return self._table.model_copy(update={"mask": mask})

    def rule(self, how: str) -> Hash:
        return self._rules[how]

    def how(self, field: str) -> str | None:
        """For a name in raw's JSON."""
        return self.record.fields.get(self._folded(field))

    def edits(self, schema: Schema) -> dict[str, str]:
        """What is still to be done to the fields of rows with this schema.

        A value that cannot become the wanted hash is dropped. Only rows that a load has replaced have such values.
        """
        hidden, unhashable = dict(schema.hidden), {own.name for own in schema.columns if not is_hashable(own)}
        edits = {}
        for name in dict.fromkeys([*schema.names, *(column.name for column in schema.columns)]):
            how = self.how(name)
            if how and how != hidden.get(name) and not (name in hidden and name in schema.key):
                edits[name] = DROPPED if name in hidden or name in unhashable else how
        return edits | self.member_edits(hidden) if holds_documents(schema.columns) else edits

    def member_edits(self, hidden: Mapping[str, str]) -> dict[str, str]:
        """As `edits`, by path, for documents that were masked as `hidden` says."""
        return {
            path: DROPPED if path in hidden else how
            for path, how in self.record.fields.items()
            if path not in hidden or (hidden[path] not in (how, DROPPED) and path != "_id")
        }

    def of_documents(self, edits: Mapping[str, str]) -> DocumentMask:
        digests = {path: None if how == DROPPED else hasher(self.rule(how)) for path, how in edits.items()}
        return DocumentMask(digests, self.record.flattened)

    def columns_made_of(self, paths: Collection[str]) -> list[str]:
        """The typed, computed and hashed columns that may show something of these members."""
        if not paths:
            return []
        transform, steps = self._table.transform or Transform(), list(map(steps_of, paths))
        typed = {name: steps_of(column.path) for name, column in self._table.columns.items()}
        made = [
            name
            for name, own in typed.items()
            if any(lies_within(own, path) or lies_within(path, own) for path in steps)
        ]
        hashes = (rule.name for rule in transform.hash if rule.column in (*made, *self.record.documents))
        return [*made, *hashes, *transform.add]

    def schema(self, schema: Schema) -> Schema:
        """That of the rows once they are masked."""
        edits, names = self.edits(schema), schema.names
        if schema.key_only:
            names = tuple(name for name in names if name.lower() in map(str.lower, schema.key))
            edits = {name: how for name, how in edits.items() if name in names}
        gone = {name for name, how in edits.items() if how == DROPPED}
        columns = (
            with_hashed_default(column, self.rule(edits[column.name])) if column.name in edits else column
            for column in schema.columns
            if column.name not in gone
        )
        # Nothing can follow a dropped column through a rename, so it is recorded under the name that the config has.
        renamed = {name: self.record.present_names.get(self._folded(name), name) for name in gone}
        hidden = {renamed.get(name, name): how for name, how in (dict(schema.hidden) | edits).items()}
        return replace(
            schema,
            names=tuple(name for name in names if name not in gone),
            columns=tuple(columns),
            source_types=tuple(pair for pair in schema.source_types if pair[0] not in gone),
            hidden=tuple(sorted(hidden.items()) if holds_documents(schema.columns) else hidden.items()),
        )

    def _folded(self, field: str) -> str:
        return unescape(field, self._table.debezium).lower()


def find_change(stored: StoredTable) -> MaskChange:
    table, raw, mask = stored.table, stored.raw(), Mask(stored.table)
    record = LateMask(configured=mask.hows, fields=mask.hows)
    names = names_by_column(table, raw)
    unmasked = {name for own in names.values() if not any(map(mask.how, own)) for name in own}
    for published, own in names.items():
        if masked := [name for name in own if mask.how(name)]:
            how = record.columns[published.lower()] = mask.how(masked[-1]) or DROPPED
            for name in set(own) - set(masked) - unmasked:
                record.fields[name], record.present_names[name] = how, masked[-1]
    others = {name.lower() for name in names} - record.columns.keys()
    published_as = {name: name for name in record.fields} | {
        column.name.lower(): column.source_name.lower() for column in _merged_columns(stored)
    }
    for name, source_name in published_as.items():
        is_path = stored.holds_documents and source_name != "_id"
        if source_name in record.fields and name not in others and not is_path:
            record.columns.setdefault(name, record.fields[source_name])
    if stored.holds_documents:
        merged = (column.name for column in _merged_columns(stored) if column.source_name == DOCUMENT)
        record.documents = sorted({*merged, *(name for name, own in names.items() if DOCUMENT in own)})
        record.flattened = any(shard.flattened for shard in raw.state.shards.values())
    for id in raw.state.schema_ids:
        for name, how in raw.schema(id).hidden:
            if how != DROPPED and how not in (known := record.earlier.setdefault(name.lower(), [])):
                known.append(how)
    for published, own in names.items():
        if earlier := sorted({how for name in own for how in record.earlier.get(name, ())}):
            record.earlier[published.lower()] = earlier
    change, schemas = MaskChange(table, record), [raw.schema(id) for id in raw.state.schema_ids]
    record.hashes_key = any(not change.edits(own).keys().isdisjoint(own.key) for own in schemas)
    if transform := table.transform:
        settings = " ".join([*(rule.column for rule in transform.hash), transform.where or ""]).lower()
        record.changes_transform = bool(record.documents) or any(name in settings for name in record.columns)
    return change


def names_by_column(table: Table, raw: RawTable) -> dict[str, list[str]]:
    """By published name, the source's names of each column that raw has had, in lower case. The latest is last."""
    found: dict[str, list[str]] = {}
    for layout in sorted(stored_layouts(table, raw, {}), key=lambda layout: layout.last):
        for published, column in layout.columns.items():
            names = [unescape(column.name, table.debezium).lower(), layout.source_names[published].lower()]
            found[published] = [*(name for name in found.get(published, ()) if name not in names), *names]
    return found


def stored_layouts(table: Table, raw: RawTable, floors: dict[str, Floor]) -> Iterator[Layout]:
    declarations = Declarations(table, raw)
    namer = Namer(table, {name: declarations.statements(name) for name in raw.state.shards})
    for shard in raw.state.shards:
        yield from layouts_of(table, raw, shard, declarations, namer, floors.get(shard), None)


def _merged_columns(stored: StoredTable) -> Iterator[StoredColumn]:
    """Of all versions, which an earlier `renames` may have given other names."""
    for layer in paths.VERSIONED_LAYERS:
        merged = MergedTable(stored.store, stored.name, layer)
        for folder in sorted(merged.state.folders | merged.state.retired.keys()) if merged.state else ():
            for side in merged.sides():
                if manifest := side.find_manifest(folder):
                    yield from manifest.columns
