"""The `source` block of SQL Server's events. A position is the log sequence number (LSN) of a commit."""

import re
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from lakefeed.debezium.source_block import Number, Positions, SourceBlock, Text, null_as_zero

_LSN = re.compile(r"00([0-3][0-9a-f]{5}):00([0-9a-f]{6}):([0-9a-f]{4})")


class SqlServerSourceBlock(SourceBlock):
    connector_names: ClassVar[tuple[str, ...]] = ("sqlserver",)
    dialect: ClassVar[str | None] = "sqlserver"
    position_members: ClassVar[tuple[str, ...]] = ("commit_lsn",)
    omits_unchanged_values: ClassVar[bool] = False

    commit_lsn: Text = None  # such as 00000027:0000044c:0005
    change_lsn: Text = None
    event_serial_no: Number = None

    @classmethod
    def positions(cls, blocks: Sequence[Self]) -> Positions:
        zeros = np.zeros(len(blocks), np.int64)
        commits = pa.array([_number(block.commit_lsn) for block in blocks], pa.int64())
        changes = pa.array([_number(block.change_lsn) for block in blocks], pa.int64())
        return Positions(commits, within=null_as_zero(changes), server=zeros, lsn_only=zeros.astype(bool))


def _number(lsn: Text) -> int | None:
    found = _LSN.fullmatch(str(lsn))
    return int("".join(found.groups()), 16) if found else None
