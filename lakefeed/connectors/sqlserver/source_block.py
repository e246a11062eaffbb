"""The `source` block of SQL Server's events.

A log sequence number (LSN) has three parts: a virtual log file, a block in it, and a slot in the block. A position is
the file and the block of the commit. The commit's slot and the change's own LSN make up the place within the position.
"""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

from lakefeed.debezium.source_block import (
    NOWHERE,
    Number,
    Position,
    Positions,
    SourceBlock,
    Text,
    identity_of,
    position_too_large,
)
from lakefeed.model.position import NO_IDENTITY, POSITION_LIMIT, Basis

_LSN = re.compile(r"([0-9a-f]{8}):([0-9a-f]{8}):([0-9a-f]{4})", re.IGNORECASE)
_BLOCK_BITS = 32
# The bits that a change's LSN gets below the commit's slot. A part that needs more is cut off at its greatest value,
# which loses nothing: the offset orders the changes of a commit, and their identity has both LSNs whole.
_FILES_BACK_BITS, _CHANGE_BLOCK_BITS, _CHANGE_SLOT_BITS = 7, 28, 12
_CHANGE_BITS = _FILES_BACK_BITS + _CHANGE_BLOCK_BITS + _CHANGE_SLOT_BITS


class _Lsn(NamedTuple):
    file: int
    block: int
    slot: int


class SqlServerSourceBlock(SourceBlock):
    connector_names: ClassVar[tuple[str, ...]] = ("sqlserver",)
    dialect: ClassVar[str | None] = "sqlserver"
    position_members: ClassVar[tuple[str, ...]] = ("commit_lsn",)
    omits_unchanged_values: ClassVar[bool] = False
    has_log_per_database: ClassVar[bool] = True
    placeholder_replaces_null: ClassVar[bool] = True

    commit_lsn: Text = None  # such as 00000027:0000044c:0005
    change_lsn: Text = None  # With `data.query.mode=direct` it can fall within a commit.
    event_serial_no: Number = None  # counts the neighbouring events that share both

    def table_name(self) -> str | None:
        parts = (self.name, self.db, self.schema, self.table)
        return ".".join(map(str, parts)) if all(parts) else None

    @classmethod
    def is_shown_by(cls, source: Mapping[str, object]) -> bool:
        """A snapshot's rows have no `event_serial_no`. The LSNs of Db2 and Informix have other forms."""
        return bool(_LSN.fullmatch(str(source.get("commit_lsn") or source.get("change_lsn"))))

    @classmethod
    def positions(cls, blocks: Sequence[Self]) -> Positions:
        return Positions.of([block._position() for block in blocks])

    def _position(self) -> Position:
        commit, change = _lsn(self.commit_lsn), _lsn(self.change_lsn)
        if commit is None:
            return NOWHERE
        position = commit.file << _BLOCK_BITS | commit.block
        if position >= POSITION_LIMIT:
            raise position_too_large("commit_lsn", self.commit_lsn, greatest="3fffffff:ffffffff:ffff")
        within = commit.slot << _CHANGE_BITS
        if self.is_snapshot:  # Its rows hold all of the commit that they name.
            return Position(position, within | _at_most(_CHANGE_BITS), NO_IDENTITY, Basis.COMMIT)
        if change is None:
            return Position(position, within, NO_IDENTITY, Basis.COMMIT)
        identity = identity_of(self.commit_lsn, self.change_lsn, self.event_serial_no)
        return Position(position, within | _place_before(commit, change), identity, Basis.COMMIT)


def _lsn(text: Text) -> _Lsn | None:
    found = _LSN.fullmatch(str(text))
    return _Lsn(int(found[1], 16), int(found[2], 16), int(found[3], 16)) if found else None


def _place_before(commit: _Lsn, change: _Lsn) -> int:
    file = _at_most(_FILES_BACK_BITS) - _at_most(_FILES_BACK_BITS, max(commit.file - change.file, 0))
    block, slot = _at_most(_CHANGE_BLOCK_BITS, change.block), _at_most(_CHANGE_SLOT_BITS, change.slot)
    return (file << _CHANGE_BLOCK_BITS | block) << _CHANGE_SLOT_BITS | slot


def _at_most(bits: int, number: int = POSITION_LIMIT) -> int:
    """The number, or else the greatest that these bits can hold."""
    return min(number, (1 << bits) - 1)
