"""Masks one typed Parquet file: of a version, a folder for Hive, the live table or a change feed.

The manifest or the commit that names a file says which of its columns are hashes. Those are brought up to date last, so
a file that has been masked says so in its own footer.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from lakefeed import sql
from lakefeed.config.targets import Transform
from lakefeed.erase.masking.change import MaskChange
from lakefeed.erase.stored_table import StoredTable
from lakefeed.erase.typed.rewriting import Edit, open_parquet, rewrite, without
from lakefeed.lake.delta.feed import CHANGE_TYPE, DELETE, UPDATE_PREIMAGE
from lakefeed.lake.delta.statistics import file_statistics
from lakefeed.lake.typed_files import WrittenFile
from lakefeed.model.types import Type
from lakefeed.table.feed.query import MEMBER_PREFIX
from lakefeed.transforms.document_mask import DocumentMask
from lakefeed.transforms.hashes import looks_hashed
from lakefeed.transforms.mask import DROPPED, hashed_column

_MARK = "lakefeed.masked"  # in a footer, with the id of the erasure
_OLD_IMAGES = pa.array([DELETE, UPDATE_PREIMAGE])
_IS_OLD = f"{CHANGE_TYPE} IN ('{DELETE}', '{UPDATE_PREIMAGE}')"
_IS_NEW = f"NOT ({_IS_OLD})"
_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Made:
    """How some stored rows were made."""

    derived: Mapping[str, str] | None = None  # as `Manifest.derived`; None if nothing says
    key: Sequence[str] = ()
    is_transformed: bool = False
    is_untransformed: bool = False  # `derived` also names the hashes of a transform, which these rows do not have


@dataclass(frozen=True)
class Origin:
    rows: Made
    old_images: Made | None = None  # in a change file, those are the rows of the commit before


class Step(Enum):
    KEEP = "keep"
    HASH = "hash"
    EMPTY = "empty"  # Nothing can make the wanted hash of it.
    DROP = "drop"


MemberEdits = dict[str, str]  # the step for a column of documents, as `MaskChange.member_edits` gives it
Steps = dict[
    str, tuple[Step | MemberEdits, Step | MemberEdits]
]  # by column: for the rows, and for a change file's old images


class FileMasks:
    def __init__(self, stored: StoredTable, change: MaskChange, erasure_id: str) -> None:
        self._store, self._connection, self._change, self._id = stored.store, stored.connection, change, erasure_id
        transform = stored.table.transform or Transform()
        self._transformed = {*(rule.name for rule in transform.hash), *transform.add, *stored.table.columns}

    def how(self, column: str) -> str | None:
        return self._change.record.columns.get(column.lower())

    def new_type(self, column: str, type: Type) -> Type:
        return Type("text") if self.how(column) else type

    def derived(self, made: Made, columns: Sequence[str]) -> dict[str, str] | None:
        """That of the rows once they are masked."""
        if made.derived is None:
            return None
        derived = {name: how for name, how in made.derived.items() if self.how(name) != DROPPED}
        for name in columns:
            if (how := self.how(name)) and how != DROPPED and not self._keeps_other_hash(name, made):
                derived[name] = how
        return derived | {MEMBER_PREFIX + path: how for path, how in self._member_edits(made).items()}

    def clear_rows(self, path: str, origin: Origin) -> int:
        """0 for a file that is gone or not whole."""
        with suppress(FileNotFoundError, pa.ArrowInvalid):
            steps = self.steps(path, origin)
            if any(self.how(name) or dict in map(type, steps[name]) for name in steps):
                with open_parquet(self._store, path) as file:
                    return int(file.metadata.num_rows)
        return 0

    def steps(self, path: str, origin: Origin) -> Steps:
        """Empty if the file is as it should be."""
        with open_parquet(self._store, path) as file:
            schema, footer = file.schema_arrow, file.metadata.metadata or {}
        if self._id and footer.get(_MARK.encode()) == self._id.encode():
            return {}
        found = {}
        for field in schema:
            step = old = self._step(path, field, origin.rows, _IS_NEW if origin.old_images else "true")
            if origin.old_images and (own := self._step(path, field, origin.old_images, _IS_OLD)) != step:
                old = own if self._sample(path, field.name, _IS_OLD) else step  # They are null in a new column.
            if (step, old) != (Step.KEEP, Step.KEEP):
                found[field.name] = step, old
        return found

    def rewrite(self, source: str, target: str, origin: Origin, key: Sequence[str]) -> WrittenFile:
        """`key` gets statistics. Only a change file loses rows, so deletion vectors stay right."""
        steps = self.steps(source, origin)
        dropped = [name for name, (step, _) in steps.items() if step == Step.DROP]
        thinned = without(self._equal_images(source, dropped) if dropped and origin.old_images else BitMap64())
        edit: Edit = lambda rows, first: self._masked(thinned(rows, first), steps)  # noqa: E731
        return rewrite(self._store, source, target, edit, key, footer={_MARK: self._id})

    def as_masked(self, path: str, key: Sequence[str]) -> WrittenFile | None:
        """None if this erasure has not rewritten the file."""
        with self._store.open(path) as source:
            size = source.size()
        with open_parquet(self._store, path) as file:
            footer = file.metadata
            if footer.num_rows and (footer.metadata or {}).get(_MARK.encode()) != self._id.encode():
                return None
            is_int96 = any(column.physical_type == "INT96" for column in file.schema)
            stats = "" if is_int96 else file_statistics(footer, file.schema_arrow, key)
            return WrittenFile(path, size, footer.num_rows, stats)

    def _step(self, path: str, field: pa.Field, made: Made, rows: str) -> Step | MemberEdits:
        """`rows` is the condition for those of the file's rows that were `made` so."""
        name, how = field.name, self.how(field.name)
        done = (made.derived or {}).get(name)
        if step := self._step_of_documents(path, name, made, rows):
            return step
        if how is None:
            # What an earlier transform computed may have been of a masked column. The present one cannot use those.
            is_unknown = done and made.is_transformed and name not in (*self._transformed, *made.key)
            return Step.EMPTY if is_unknown and name.lower() not in self._change.record.earlier else Step.KEEP
        if how == DROPPED:
            return Step.DROP
        if not pa.types.is_string(field.type):
            is_clear = done is None or made.is_untransformed
            return Step.HASH if is_clear and _is_integer(field.type) else Step.EMPTY
        if made.derived is None or (done and made.is_untransformed):
            done = self._hash_by_look(path, name, rows, how)
        elif self._keeps_other_hash(name, made):
            return Step.KEEP
        return Step.HASH if done is None else Step.KEEP if done == how or name in made.key else Step.EMPTY

    def _step_of_documents(self, path: str, name: str, made: Made, rows: str) -> Step | MemberEdits | None:
        """For a column of documents, and for those that are made of their members."""
        if not (edits := self._member_edits(made)):
            return None
        is_made = name in (made.derived or ()) and not made.is_untransformed
        if name in self._change.record.documents and not is_made:
            return edits if made.derived is not None else self._edits_by_look(path, name, rows, edits)
        is_unknown = made.derived is None and not name.startswith("_")
        may_be_clear = name in self._change.columns_made_of(edits) or name not in self._transformed
        return Step.EMPTY if (is_made or is_unknown) and may_be_clear else None

    def _edits_by_look(self, path: str, name: str, rows: str, edits: MemberEdits) -> MemberEdits:
        """As `_hash_by_look`: the edits of which some document shows that they are still to be made."""
        earlier, clear = self._change.record.earlier, set()

        def note(member: str, value: str) -> str:
            if edits[member] not in earlier.get(member, ()) or not looks_hashed(edits[member], value):
                clear.add(member)
            return value

        probe = DocumentMask(
            {member: None if how == DROPPED else partial(note, member) for member, how in edits.items()},
            self._change.record.flattened,
        )
        query = f"SELECT {sql.identifier(name)} FROM {self._store.scan([path])} WHERE {rows}"
        for batch in self._connection.sql(query).to_arrow_reader(_SAMPLE_ROWS):
            probe.column(batch[0])
        return {member: how for member, how in edits.items() if member in (probe.seen if how == DROPPED else clear)}

    def _member_edits(self, made: Made) -> MemberEdits:
        derived = (made.derived or {}).items()
        hidden = {name.removeprefix(MEMBER_PREFIX): how for name, how in derived if name.startswith(MEMBER_PREFIX)}
        return self._change.member_edits(hidden) if self._change.record.documents else {}

    def _keeps_other_hash(self, name: str, made: Made) -> bool:
        is_hashed = name in (made.derived or ())
        return is_hashed and (
            name in made.key or (name in self._transformed and (made.is_transformed or made.is_untransformed))
        )

    def _hash_by_look(self, path: str, name: str, rows: str, how: str) -> str | None:
        """Where nothing says how a column was made. It can hold only a hash that raw's rows have had."""
        earlier = sorted(self._change.record.earlier.get(name.lower(), ()), key=lambda own: own != how)
        values = self._sample(path, name, rows) if earlier else []
        return next((own for own in earlier if all(looks_hashed(own, value) for value in values)), None)

    def _sample(self, path: str, name: str, rows: str) -> list[str]:
        column, scan = sql.identifier(name), self._store.scan([path])
        query = f"SELECT {column}::VARCHAR FROM {scan} WHERE {column} IS NOT NULL AND {rows} LIMIT {_SAMPLE_ROWS}"
        return [value for (value,) in self._connection.sql(query).fetchall()]

    def _masked(self, rows: pa.Table, steps: Steps) -> pa.Table:
        for name, (step, old_step) in steps.items():
            if step == Step.DROP:
                rows = rows.drop_columns(name)
                continue
            values = self._values(name, rows[name], step)
            if old_step != step:
                is_old = pc.is_in(rows[CHANGE_TYPE], _OLD_IMAGES)
                values = pc.if_else(is_old, self._values(name, rows[name], old_step), values)
            rows = rows.set_column(rows.column_names.index(name), name, values)
        return rows

    def _values(self, name: str, values: pa.ChunkedArray, step: Step | MemberEdits) -> pa.Array | pa.ChunkedArray:
        if isinstance(step, dict):
            return self._change.of_documents(step).column(values)
        how = self.how(name)
        if step == Step.EMPTY:
            return pa.nulls(len(values), pa.string() if how else values.type)
        return hashed_column(self._change.rule(how), values) if how and step == Step.HASH else values

    def _equal_images(self, path: str, dropped: list[str]) -> BitMap64:
        """The numbers of a change file's rows whose change was only of the dropped columns."""
        with open_parquet(self._store, path) as file:
            aliases = {name: f"c{at}" for at, name in enumerate(file.schema_arrow.names)}
        same = [alias for name, alias in aliases.items() if name not in (*dropped, "_ts_ms", "_order", CHANGE_TYPE)]
        is_old = f"{aliases[CHANGE_TYPE]} IN ('{DELETE}', '{UPDATE_PREIMAGE}')"
        query = f"""
            SELECT unnest([min(file_row_number), max(file_row_number)]) AS number
            FROM {self._store.scan([path])} AS stored({", ".join(aliases.values())})
            GROUP BY {", ".join(same)} HAVING count(*) = 2 AND count_if({is_old}) = 1
        """
        return BitMap64(self._connection.sql(query).to_arrow_table()["number"].to_pylist())


def _is_integer(type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type) or type == Type("uint64").arrow())
