"""The plan of a table: which files make up its rows, how they are read, and into which columns.

Two words recur here. An event's *order* is a byte string that sorts it among the events of its shard. A *floor* is
the order at which a truncate, a load or a new snapshot replaced all of a shard's rows: nothing below it counts.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from lakefeed.config import Table
from lakefeed.debezium.placeholders import Placeholder
from lakefeed.errors import NotReady, TableStopped
from lakefeed.lake.merged import Manifest, MergeCursor, MergedTable, StoredColumn, Version
from lakefeed.lake.raw import RawFile, RawTable
from lakefeed.lake.raw_state import Floor, RawState, Shard
from lakefeed.lake.store import Store
from lakefeed.remedies import LoadShards
from lakefeed.table.schema.declarations import Declarations
from lakefeed.table.schema.fields import Field
from lakefeed.table.schema.layouts import Layout
from lakefeed.table.schema.statements import Statement
from lakefeed.table.statement_effects import RowsUnknown, emptying
from lakefeed.table.unchanged_values import NullRules

ABOVE_EVERY_ORDER = b"\xff" * 64
_REMEMBERED_MERGES = 32


@dataclass
class MergedBase:
    """The merged version that the changes go on top of."""

    version: Version
    manifest: Manifest
    columns: dict[str, StoredColumn]  # by the name that each has now
    paths: list[str]


@dataclass(kw_only=True)
class Plan:
    table: str
    fields: list[Field]  # the columns to publish
    key: list[int]  # indexes into `fields`
    shards: list[str]
    floors: dict[str, Floor]  # by shard

    base: MergedBase | None  # None if there is no merged version, or none of its rows is left
    previous: Manifest | None  # of the published version, even if none of its rows is left
    cursor: MergeCursor  # how much of raw the result will hold
    merged: MergeCursor | None  # how much of raw the base holds

    pending: list[RawFile]  # the files with changes that the base does not hold
    remembered: Collection[RawFile]  # files that are already merged, but may hold a change newer than a pending one
    earliest: bytes  # no pending change has a lower order

    # The rest is set only for tables of whole rows.
    declarations: Declarations | None = None  # what the database declared, as the plan read it
    layouts: list[Layout] = field(default_factory=list)  # how to read the JSON of each run of raw rows
    renames: list[str] = field(default_factory=list)  # the ids of the renames that the result has applied
    resnapshots: dict[str, bytes] = field(default_factory=dict)  # by shard, the connector's snapshot that is applied
    # In `mode: history` with several shards: `earliest` for each, since the orders of two logs do not compare.
    earliest_by_shard: dict[str, bytes] = field(default_factory=dict)
    through: dict[str, bytes] = field(default_factory=dict)  # by shard, the highest order in raw
    declared_ms: int = 0  # the source time of the last schema change or truncate that the result has applied
    placeholder: Placeholder | None = None  # set if updates may leave out their unchanged values
    missing_row_fix: str = ""  # its connector's. If set, a value that is left out is unknown rather than unchanged.
    null_rules: NullRules | None = None  # likewise; they say where null may stand for an unchanged value
    unknown_rows: RowsUnknown | None = None  # the error that a forgiving plan passed over

    def keys_only(self) -> "Plan":
        return replace(self, fields=[self.fields[at] for at in self.key], key=list(range(len(self.key))))

    @property
    def key_names(self) -> list[str]:
        return [self.fields[at].name for at in self.key]

    @property
    def files(self) -> list[RawFile]:
        return [*self.pending, *self.remembered]

    @property
    def earlier_orders(self) -> list[tuple[int, dict[str, bytes]]]:
        """For the result's manifest."""
        before = self.previous.earlier_orders if self.previous and self.merged else []
        return [*before, (self.cursor.stamp, self.through)][-_REMEMBERED_MERGES:]

    @property
    def columns(self) -> list[StoredColumn]:
        return [
            StoredColumn(item.name, item.type, item.source_name, item.readded_at, item.backfill, item.number)
            for item in self.fields
        ]

    @property
    def new_floors(self) -> dict[str, bytes]:
        """For each shard whose floor differs from the base's: the lowest order of the base's rows that stay.

        A statement's order is worked out again in each plan, so a floor can move down as well as up. An export that
        was loaded ahead of ingest has a floor below events that it covers. An earlier day's merge may have taken
        those events in, so the bound is above them too.
        """
        applied = self.base.manifest.floors if self.base else {}
        new = {shard: floor for shard, floor in self.floors.items() if floor.order != applied.get(shard)}
        return {shard: max(floor.order, floor.last_covered_order + b"\0") for shard, floor in new.items()}

    @property
    def rewrites_base(self) -> bool:
        """True if the base's files cannot be reused, even those that no change touches."""
        if self.base is None or self.base.manifest.has_format1_times:
            return True
        return bool(self.new_floors) or self.columns != self.base.manifest.columns

    def scan_base(self, store: Store) -> str | None:
        """SQL that reads the base's files, or None if it has none."""
        return store.scan(self.base.paths) if self.base and self.base.paths else None

    def column_changes(self) -> list[str]:
        """How the columns differ from the published version's, for the report of a merge."""
        if self.previous is None:
            return [f"add {item.name} {item.type}" for item in self.fields]
        stored = self.base.columns if self.base else {column.name: column for column in self.previous.columns}
        now = {item.name: item for item in self.fields}
        changes = [f"drop {column.name}" for name, column in stored.items() if name not in now]
        for name, item in now.items():
            if name not in stored:
                changes.append(f"add {name} {item.type}")
                continue
            if stored[name].name != name:
                changes.append(f"rename {stored[name].name} to {name}")
            if stored[name].type != item.type:
                changes.append(f"change {name} from {stored[name].type} to {item.type}")
        return changes


class FilesToRead(NamedTuple):
    """See the fields of `Plan` with these names."""

    pending: list[RawFile]
    remembered: Collection[RawFile]
    earliest: bytes


def files_to_read(raw: RawTable, merged: MergeCursor | None, cutoff_ms: int | None) -> FilesToRead:
    """The raw files that a plan needs, on top of a base that holds raw up to `merged`."""
    files = [file for file in raw.files() if cutoff_ms is None or file.first_ms < cutoff_ms]
    if merged is None:
        return FilesToRead(files, [], b"")
    pending = [file for file in files if not merged.holds(file)]
    if not pending:
        return FilesToRead([], [], b"")
    earliest = min(raw.order_range(file)[0] for file in pending)
    return FilesToRead(pending, _FilesAbove(raw, [file for file in files if merged.holds(file)], earliest), earliest)


def without_old_files(plan: Plan, raw: RawTable) -> Plan:
    """The plan without the merged raw files that are known to end before its changes begin.

    In `mode: history` raw never expires, so even a look at each file's footer would slow merges as the table ages.
    """
    if not (plan.pending and plan.merged and plan.previous):
        return plan
    orders, by_shard = dict.fromkeys(plan.shards, plan.earliest), {}
    if len(plan.shards) > 1:
        orders = by_shard = dict.fromkeys(plan.shards, ABOVE_EVERY_ORDER)
        for file in plan.pending:
            for shard, (first, _) in raw.order_ranges(file).items():
                orders[shard] = min(first, orders.get(shard, first))
    stamp, cutoff_ms = plan.previous.stamp_below(orders), plan.cursor.cutoff_ms
    files = [file for file in raw.files() if cutoff_ms is None or file.first_ms < cutoff_ms]
    recent = [file for file in files if file.stamp > stamp and plan.merged.holds(file)]
    return replace(plan, remembered=_FilesAbove(raw, recent, plan.earliest), earliest_by_shard=by_shard)


class _FilesAbove(Collection[RawFile]):
    """Those of the files that have a row above an order.

    Their footers are read only on first use, since a follower seldom needs them.
    """

    def __init__(self, raw: RawTable, files: list[RawFile], order: bytes) -> None:
        self._raw, self._candidates, self._order = raw, files, order

    @cached_property
    def _files(self) -> list[RawFile]:
        return [file for file in self._candidates if self._raw.order_range(file)[1] > self._order]

    def __iter__(self) -> Iterator[RawFile]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def __contains__(self, file: object) -> bool:
        return file in self._files


def version_to_build_on(merged: MergedTable, state: RawState) -> Version | None:
    """The published version, unless raw has been reset since it was made."""
    return merged.state.current if merged.state and merged.state.generation == state.generation else None


class NoRowsYet(NotReady):
    """Nothing is wrong with the table, but it is empty so far."""


def no_rows_yet(table: Table) -> NotReady:
    return NoRowsYet(f"{table.name} has neither events nor a snapshot yet.", "Run `lakefeed ingest --drain`.")


def require_unexpired(table: Table, shard: Shard, floors: list[Floor]) -> None:
    """With no merged table to build on, raw must hold all the rows."""
    if shard.expired and all(floor.order <= shard.expired for floor in floors):
        raise TableStopped(
            f"The merged table of {table.name} is gone, and it alone held the rows that have expired from raw.",
            f"Restore merged/{table.name}, or load the rows again with `lakefeed snapshot {table.name}`.",
            remedy=LoadShards(),
        )


def floors_of(shard: Shard, statements: list[Statement], cutoff_ms: int | None) -> list[Floor]:
    """A shard's floors before the cutoff: those that raw records, and those of statements that empty the table."""
    recorded = [floor for floor in shard.floors if cutoff_ms is None or floor.source_ms < cutoff_ms]
    return recorded + emptying(shard, statements, cutoff_ms)
