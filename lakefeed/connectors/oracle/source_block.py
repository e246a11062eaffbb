"""The `source` block of Oracle's events. A position is the system change number (SCN) of a commit.

Transactions interleave in the redo log and are sent in the order of their commits. So a change's own SCN may lie far
below those sent before it. A change whose commit is not known has no position, so the connector's time and its
offset order it. Its own SCN decides only within a millisecond of that time.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar, Self

import pyarrow as pa

from lakefeed.debezium.order.order_bytes import END_OF_POSITION
from lakefeed.debezium.source_block import (
    NOWHERE,
    Number,
    Position,
    Positions,
    SourceBlock,
    Text,
    identity_of,
    position_too_large,
    whole_numbers,
)
from lakefeed.model.position import EXACT_IDENTITY, NO_IDENTITY, POSITION_LIMIT, Basis

# XStream's position: the commit's SCN and two counters, the same for the change, and the format. Format 1 has SCNs of
# 6 bytes and format 2 of 8.
_LCR_POSITION = re.compile(r"([0-9a-f]{12})[0-9a-f]{44}01|([0-9a-f]{16})[0-9a-f]{48}02", re.IGNORECASE)
_DIGITS = re.compile(r"[0-9]{1,20}")  # An SCN has 64 bits.
_VERSION = re.compile(r"([0-9]{1,4})\.([0-9]{1,4})\.")
# Debezium 1.9 gives a transaction's own commit only to its last event. The others have the commit before it in their
# redo thread. By this version all have their own.
_OWN_COMMIT_SINCE = (2, 7)


class OracleSourceBlock(SourceBlock):
    connector_names: ClassVar[tuple[str, ...]] = ("oracle",)
    dialect: ClassVar[str | None] = "oracle"
    position_members: ClassVar[tuple[str, ...]] = ("commit_scn", "lcr_position")
    omits_unchanged_values: ClassVar[bool] = False
    may_log_only_changes: ClassVar[bool] = True
    may_misplace_snapshot: ClassVar[bool] = True

    version: Text = None
    scn: Number = None
    commit_scn: Number = None
    commit_ts_ms: Number = None
    lcr_position: Text = None
    redo_thread: Number = None
    txId: Text = None
    txSeq: Number = None  # counts the changes of a transaction

    def table_name(self) -> str | None:
        # A connector reads one pluggable database, so its name tells apart those with equal schemas.
        return super().table_name() if self.schema else None

    @classmethod
    def source_times(cls, blocks: Sequence[Self]) -> pa.Array:
        """A change counts from its commit, where the event says when that was. `ts_ms` is the change's own time."""
        return whole_numbers(
            [block.ts_ms if block.is_snapshot else block.commit_ts_ms or block.ts_ms for block in blocks]
        )

    @classmethod
    def positions(cls, blocks: Sequence[Self]) -> Positions:
        return Positions.of([block._position() for block in blocks])

    def _position(self) -> Position:
        scn, commit = _number("scn", self.scn), _number("commit_scn", self.commit_scn)
        if lcr := _LCR_POSITION.fullmatch(str(self.lcr_position)):
            commit = _number("lcr_position", int(lcr[1] or lcr[2], 16))
        if self.is_snapshot and self.snapshot != "incremental":  # Its rows hold every commit up to its SCN.
            position = commit if scn is None else scn
            return NOWHERE if position is None else Position(position, END_OF_POSITION, NO_IDENTITY, Basis.COMMIT)
        # A TRUNCATE locks its table, so the changes' own SCNs show which of them came before it.
        unplaced = NOWHERE if self.is_snapshot else NOWHERE._replace(within=scn or 0)
        if commit is None:
            return unplaced
        if not lcr and (_may_name_earlier_commit(self.version) or (scn or 0) > commit):
            # The threads of a cluster each have their own earlier commit, so only one thread's positions compare.
            if (_number("redo_thread", self.redo_thread) or 1) > 1:
                return unplaced
            return Position(max((scn or 0) + 1, commit), END_OF_POSITION, self._shared_identity(scn), Basis.ESTIMATE)
        if self.is_snapshot:
            return Position(commit, END_OF_POSITION, NO_IDENTITY, Basis.COMMIT)
        if lcr:
            return Position(commit, scn or 0, identity_of(self.lcr_position), Basis.COMMIT)
        if self.txId and (sequence := _number("txSeq", self.txSeq)) is not None:
            return Position(commit, sequence, identity_of(self.txId, sequence, scn), Basis.COMMIT)
        return Position(commit, scn or 0, self._shared_identity(scn), Basis.COMMIT)

    def _shared_identity(self, scn: int | None) -> int:
        """Changes of one row may share `scn` and `rs_id`, and `ssn` is always 0. But a transaction's SCNs only rise."""
        if not self.txId or scn is None or self.is_snapshot:
            return NO_IDENTITY
        return identity_of(self.txId, scn) ^ EXACT_IDENTITY


def _number(name: str, member: Number) -> int | None:
    if not _DIGITS.fullmatch(str(member)):
        return None
    if int(member) >= POSITION_LIMIT - 1:
        raise position_too_large(name, member, greatest=POSITION_LIMIT - 2)
    return int(member)


@lru_cache(maxsize=16)
def _may_name_earlier_commit(version: Text) -> bool:
    found = _VERSION.match(str(version))
    return found is not None and (int(found[1]), int(found[2])) < _OWN_COMMIT_SINCE
