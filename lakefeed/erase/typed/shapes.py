"""How the columns of a stored file answer to the table's present ones.

An older file may have other names, types or even another key, and a `transform` may have hashed its key or left it out.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from lakefeed.config.targets import Algorithm, Hash, Transform
from lakefeed.erase.stored_table import StoredTable
from lakefeed.lake.answers import with_answers
from lakefeed.lake.merged import Manifest
from lakefeed.table.feed.query import derived_columns
from lakefeed.table.schema.chosen_types import with_present_names
from lakefeed.table.schema.renames import Namer
from lakefeed.table.transformed import fingerprint
from lakefeed.table.whole_rows.plan import columns_by_present_name
from lakefeed.transforms.hashes import identity
from lakefeed.transforms.mask import Mask
from lakefeed.transforms.select import Output

_HASHES_WITHOUT_SECRET = set(get_args(Algorithm)) - {"hmac"}


@dataclass(frozen=True)
class Shape:
    """How some stored rows were made. The names are those in their file."""

    key: tuple[str, ...]  # the table's at the time
    derived: Mapping[str, str] | None  # as `Manifest.derived`; None if a transform of which nothing is known made them
    is_transformed: bool = False
    renamed: Mapping[str, str] = field(default_factory=dict)  # to the present name
    filled: tuple[str, ...] | None = None  # set if only these columns have values, as in a feed's before-images


class KeyColumn(NamedTuple):
    """Where a file has one column of the present key."""

    name: str
    stored_name: str
    stored_hash: Hash | None = None  # the file has this hash of the key
    present_hash: Hash | None = None  # the file is from before `mask` had this hash


class Shapes:
    def __init__(self, stored: StoredTable) -> None:
        self._stored, self._mask = stored, Mask(stored.table)
        self._columns = {column.name: column for column in stored.columns}
        self._masked = {name: how for name, own in self._columns.items() if (how := self._mask.how(own.source_name))}
        self._former_names = {column.source_name: column.name for column in stored.columns}

    def of_whole_rows(self, manifest: Manifest) -> Shape:
        """Its `derived` also names the hashes of a transform, which these rows do not have."""
        if manifest.derived is None:
            return Shape(tuple(manifest.key), self._masked, renamed=self._renamed(manifest))
        renamed = self._renamed(manifest)
        masked = {name: how for name in manifest.derived if (how := self._masked.get(renamed.get(name, name)))}
        return Shape(tuple(manifest.key), masked, renamed=renamed)

    def of_published_rows(self, manifest: Manifest, transform: str | None) -> Shape:
        """`transform` is the version's fingerprint, or None if it had a transform and that is all that is known."""
        derived = self._derived(manifest.derived, transform)
        return Shape(tuple(manifest.key), derived, transform != "", self._renamed(manifest))

    def of_commit(self, key: Collection[str], derived: Mapping[str, str] | None, transform: str) -> Shape:
        """For files whose manifest may be gone. It follows the renames that the manifests read so far have shown."""
        return Shape(tuple(key), self._derived(derived, transform), bool(transform), self._former_names)

    def plain_columns(self, shape: Shape, names: Collection[str]) -> dict[str, str]:
        """For each present column whose own values a file with these `names` has, its name there."""
        if shape.derived is None:
            return {}
        return {
            name: stored_name
            for name, stored_name in self._stored_names(shape, names).items()
            if name in self._columns and shape.derived.get(stored_name) in (None, self._masked.get(name))
        }

    def key_columns(self, shape: Shape, names: Collection[str]) -> list[KeyColumn] | None:
        """None if the keys cannot be found in a file with these `names`."""
        if not self._stored.key:  # Where a table has a key, the rows of a load can share their order.
            return [KeyColumn("_order", "_order")] if set(shape.key) <= {"_order", "_shard"} else None
        stored_names = self._stored_names(shape, names)
        found = [column for name in self._stored.key if (column := self._key_column(name, shape, stored_names))]
        # Before a column joined the key, the others told the rows apart. A transform's key may be only a part of one.
        own_key = set() if shape.is_transformed else set(shape.key) - {"_shard"}
        was_whole_key = own_key and own_key <= {column.stored_name for column in found}
        return found if len(found) == len(self._stored.key) or was_whole_key else None

    def _key_column(self, name: str, shape: Shape, stored_names: dict[str, str]) -> KeyColumn | None:
        if shape.derived is None:
            return None
        stored_name, masked = stored_names.get(name), self._masked.get(name)
        how = shape.derived.get(stored_name or "")
        if stored_name and how == masked:
            return KeyColumn(name, stored_name)
        if stored_name and how is None:
            return KeyColumn(name, stored_name, present_hash=self._mask.rule(self._columns[name].source_name))
        rules = [rule for rule in (self._stored.table.transform or Transform()).hash if rule.column == name]
        if how in _HASHES_WITHOUT_SECRET and (shape.is_transformed or not masked):
            rules.append(Hash.model_validate({"column": name, "algorithm": how}))
        for rule in rules:
            hashed = stored_names.get(rule.name)
            is_distinct = Output(rule.name, name, rule).keeps_values_distinct
            if hashed and is_distinct and shape.derived.get(hashed) == identity(rule):
                return KeyColumn(name, hashed, stored_hash=rule)
        return None

    def _stored_names(self, shape: Shape, names: Collection[str]) -> dict[str, str]:
        """By present name."""
        names = [name for name in names if shape.filled is None or name in shape.filled]
        staying = {name for name in names if shape.renamed.get(name, name) == name}
        return {name if (now := shape.renamed.get(name, name)) in staying else now: name for name in names}

    def _derived(self, recorded: Mapping[str, str] | None, transform: str | None) -> Mapping[str, str] | None:
        """Format 1 recorded nothing, and so goes by the config."""
        if recorded is not None:
            return recorded
        if transform == "":
            return self._masked
        table = self._stored.table
        return derived_columns(table, self._stored.columns) if transform == fingerprint(table) else None

    def _renamed(self, manifest: Manifest) -> dict[str, str]:
        plan, by_source = self._stored.plan, {own.source_name: name for name, own in self._columns.items()}
        names = {column.name: by_source.get(column.source_name, column.name) for column in manifest.columns}
        if plan and (declared := plan.declarations):
            table = with_present_names(with_answers(self._stored.store, self._stored.table), declared.numbers)
            namer = Namer(table, {shard: declared.statements(shard) for shard in plan.shards})
            followed = columns_by_present_name(manifest, namer, declared.numbers)
            names |= {column.name: name for name, column in followed.items() if name in self._columns}
        renamed = {old: new for old, new in names.items() if old != new}
        self._former_names = self._former_names | {old: new for old, new in renamed.items() if old not in self._columns}
        return renamed
