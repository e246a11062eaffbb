"""Follows the rows that hold one key through one transaction.

A DEFERRABLE key may have several rows until the transaction ends. A swap of the keys 1 and 2 is sent as delete 1,
create 2, delete 2, create 1. The second delete is of the row that had key 2 before, and only its `before` shows that.
"""

from dataclasses import dataclass, field
from typing import Any

from lakefeed.debezium.decoding.filled_in_values import real_columns
from lakefeed.debezium.decoding.keys import same_value
from lakefeed.debezium.decoding.unchanged_nulls import MARKED_ROW
from lakefeed.debezium.decoding.unlogged_columns import UNLOGGED
from lakefeed.debezium.formats.framing import Unusable, members
from lakefeed.debezium.schemas import Schema
from lakefeed.ingest.writing.stored_changes import RowChange
from lakefeed.table.schema.orders import POSITION

_UNKNOWN = RowChange("u", b"", 0, "{}")  # a row that holds the key, and whose values are not known


@dataclass
class NewChange(RowChange):
    """A change of the batch that is being written."""

    at: int = 0  # its index there
    moved: bool = False  # it is one half of an update of the key
    tombstone: bool = False
    schema: Schema = field(default_factory=lambda: Schema((), ()))


@dataclass
class SurvivingRow:
    """A delete that leaves its key with a row."""

    delete: NewChange
    staying: RowChange | None  # None if the stream does not show which row that is
    still_shared: bool = False

    def restate_delete(self) -> None:
        """Turns the delete into a read of the row that stays, if that is known."""
        if self.staying is None:
            return
        delete = self.delete
        delete.op, delete.json_record, delete.schema_id = "r", self.staying.json_record, self.staying.schema_id
        if self.staying.partial:
            delete.partial = True
        else:
            delete.partial = None if self.still_shared else False  # with None, no fold removes the other row


def is_arrival(change: RowChange) -> bool:
    """Whether a row comes to the key, by an insert or from another key."""
    return change.op == "c" or (isinstance(change, NewChange) and change.moved and change.op == "u")


def is_move(changes: list[RowChange]) -> bool:
    return any(isinstance(change, NewChange) and change.moved for change in changes)


def has_whole_row(delete: NewChange) -> bool:
    """Whether a delete carries more than its key.

    It does not without REPLICA IDENTITY FULL, but then PostgreSQL allows no delete under a DEFERRABLE key.
    """
    return bool(real_columns(_values(delete), delete.schema, delete.schema.key))


def is_same_row(one: RowChange, other: RowChange) -> bool:
    ours, theirs = _values(one), _values(other)
    return ours.keys() == theirs.keys() and all(same_value(value, theirs[name]) for name, value in ours.items())


class KeyHolders:
    def __init__(self, earlier: RowChange | None, *, is_known: bool, position: slice, traces: list[str] | None) -> None:
        """`earlier` is the key's row from before the transaction. None proves that it had none only if `is_known`.

        `position` is the part of an order that a repeat shares with its original. `traces` are the texts that show a
        TOAST placeholder. They are None if some changes may be missing, so that a row which differs proves nothing.
        """
        self._holders = [earlier] if earlier else []
        self._earlier, self._is_known, self._position, self._traces = earlier, is_known, position, traces
        self._arrived: set[tuple[bytes, str]] = set()  # the identities of the arrivals, so that a repeat adds no row
        self._left: dict[tuple[bytes, str], list[RowChange]] = {}  # the holders after each delete
        # SQL Server may log an update as a delete and an insert of the same key at one position. These are the inserts.
        self._replacing: dict[tuple[bytes, str], RowChange] = {}

    def follow(self, changes: list[RowChange]) -> list[SurvivingRow]:
        """`changes` are the key's in the transaction, in order, with those that raw holds already."""
        outcomes = []
        for change in changes:
            if change.op != "d":
                self._write(change)
                continue
            holders = self._left.get(self._identity(change))  # A repeat does what it did the first time.
            if holders is None:
                holders = self._without(change, is_move(changes)) if isinstance(change, NewChange) else []
            self._holders, self._left[self._identity(change)] = list(holders), holders
            if replacing := self._replacing.get(self._identity(change)):  # A repeat of the delete does not undo it.
                self._holders.append(replacing)
            if holders and isinstance(change, NewChange):
                is_usable = holders[-1].schema_id in (own.schema_id for own in changes if own.op != "d")
                outcomes.append(SurvivingRow(change, holders[-1] if is_usable else None, len(holders) > 1))
        return outcomes

    def _write(self, change: RowChange) -> None:
        if is_arrival(change):
            identity = self._identity(change)
            if self._position == POSITION and any(identity[0]) and identity in self._left:
                self._replacing[identity], self._holders = change, [*self._left[identity], change]
            elif identity not in self._arrived:
                self._holders.append(change)
            self._arrived.add(identity)
        elif change.op == "r":  # a delete that an earlier batch restated, since it left a row
            self._holders = [_UNKNOWN, change] if change.partial is None else [change]
            self._arrived.add(self._identity(change))
            if any(change.log_order[self._position]):
                self._left[self._identity(change)] = list(self._holders)
        else:  # An update's `before` is not read, so it may be of any of them.
            self._holders = [_UNKNOWN] * (len(self._holders) - 1) + [change]

    def _without(self, delete: NewChange, moved: bool) -> list[RowChange]:
        """The holders that a delete leaves."""
        holders = self._holders
        if len(holders) > 1:
            gone = next((own for own in holders if is_same_row(own, delete)), None)
            if gone is None and has_whole_row(delete):  # A snapshot or a load may spell the row's values otherwise.
                gone = next((own for own in holders if own is self._earlier or own is _UNKNOWN), None)
            if gone is None:
                return [_UNKNOWN]
            at = next(at for at, own in enumerate(holders) if own is gone)
            return holders[:at] + holders[at + 1 :]
        if not holders or holders[0] is self._earlier:
            return []
        if self._is_another_row(delete, holders[0]):
            self._is_known = True
            return holders
        may_be_of_unseen_row = not self._is_known and moved and bool(self._arrived) and has_whole_row(delete)
        return [_UNKNOWN] if may_be_of_unseen_row else []

    def _is_another_row(self, delete: NewChange, holder: RowChange) -> bool:
        """True only for a difference that neither an invented value nor an unchanged TOAST value can explain."""
        if self._traces is None or delete.schema_id != holder.schema_id:
            return False
        before, row = _values(delete), _values(holder)
        plain = {own.name for own in delete.schema.columns if own.default is None and not own.computed_default}
        for name in plain.intersection(real_columns(before, delete.schema, delete.schema.key), row):
            texts = (bytes(before[name]) + bytes(row[name])).decode()
            hidden = bytes(row[name]) == b"null" or any(trace in texts for trace in self._traces)
            if not (hidden or same_value(before[name], row[name])):
                return True
        return False

    def _identity(self, change: RowChange) -> tuple[bytes, str]:
        """What a repeat shares with its original: the position, or the row where there is no position."""
        position = change.log_order[self._position]
        return position, "" if any(position) else change.json_record


def _values(change: RowChange) -> dict[str, Any]:
    try:
        values = members(change.json_record.replace(MARKED_ROW, "{", 1).encode())
        return {name: value for name, value in values.items() if name != UNLOGGED}
    except Unusable:  # a bare NaN
        return {"": change.json_record.encode()}
