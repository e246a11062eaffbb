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
from lakefeed.model.types import SHIFT_SETTING

_LSN = re.compile(r"([0-9a-f]{8}):([0-9a-f]{8}):([0-9a-f]{4})", re.IGNORECASE)
_VERSION = re.compile(r"([0-9]{1,4})\.([0-9]{1,4})\.([0-9]{1,4})")
# The first and the last version whose SqlServerValueConverters is known to shift an early `datetimeoffset`.
_SHIFTING_VERSIONS = (1, 9, 0), (3, 6, 1)
_BLOCK_BITS = 32
# Below the commit's slot, these bits hold the change's distance in blocks before the commit, and its own slot. Where
# they cannot tell two changes apart nothing is lost: the offset orders those, and their identity has both LSNs whole.
_CHANGE_BITS, _SLOT_BITS = 47, 12
_NEAR = 1 << (_CHANGE_BITS - _SLOT_BITS - 1)


class _Lsn(NamedTuple):
    block: int  # with its file in the upper bits
    slot: int


class SqlServerSourceBlock(SourceBlock):
    connector_names: ClassVar[tuple[str, ...]] = ("sqlserver",)
    dialect: ClassVar[str | None] = "sqlserver"
    position_members: ClassVar[tuple[str, ...]] = ("commit_lsn",)
    omits_unchanged_values: ClassVar[bool] = False
    has_log_per_database: ClassVar[bool] = True
    placeholder_replaces_null: ClassVar[bool] = True
    blanks_computed_columns: ClassVar[bool] = True
    may_misplace_snapshot: ClassVar[bool] = True

    version: Text = None
    commit_lsn: Text = None  # such as 00000027:0000044c:0005
    change_lsn: Text = None  # With `data.query.mode=direct` it can fall within a commit.
    event_serial_no: Number = None  # counts the neighbouring events that share both

    def table_name(self) -> str | None:
        parts = (self.name, self.db, self.schema, self.table)
        return ".".join(map(str, parts)) if all(parts) else None

    def implied_settings(self) -> tuple[tuple[str, str], ...]:
        found, (first, last) = _VERSION.match(str(self.version)), _SHIFTING_VERSIONS
        return ((SHIFT_SETTING, "shifted"),) if found and first <= tuple(map(int, found.groups())) <= last else ()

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
        position = commit.block
        if position >= POSITION_LIMIT:
            raise position_too_large("commit_lsn", self.commit_lsn, greatest="3fffffff:ffffffff:ffff")
        within = commit.slot << _CHANGE_BITS
        if self.is_snapshot:  # Its rows hold all of the commit that they name.
            return Position(position, within | (1 << _CHANGE_BITS) - 1, NO_IDENTITY, Basis.COMMIT)
        if change is None:
            return Position(position, within, NO_IDENTITY, Basis.COMMIT)
        identity = identity_of(self.commit_lsn, self.change_lsn, self.event_serial_no)
        return Position(position, within | _place_before(commit, change), identity, Basis.COMMIT)


def _lsn(text: Text) -> _Lsn | None:
    found = _LSN.fullmatch(str(text))
    return _Lsn(int(found[1] + found[2], 16), int(found[3], 16)) if found else None


def _place_before(commit: _Lsn, change: _Lsn) -> int:
    """Rises with the change's LSN. Changes that lie several files before their commit share their file's place."""
    distance, slot = max(commit.block - change.block, 0), min(change.slot, (1 << _SLOT_BITS) - 1)
    if distance >= _NEAR:
        distance, slot = _NEAR + max((commit.block >> _BLOCK_BITS) - (change.block >> _BLOCK_BITS), 0), 0
    return (2 * _NEAR - 1 - distance) << _SLOT_BITS | slot
