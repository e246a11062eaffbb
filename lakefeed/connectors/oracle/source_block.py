"""The `source` block of Oracle's events. A position is the system change number (SCN) of a commit."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from lakefeed.debezium.source_block import Number, Positions, SourceBlock, null_as_zero, whole_numbers


class OracleSourceBlock(SourceBlock):
    connector_names: ClassVar[tuple[str, ...]] = ("oracle",)
    dialect: ClassVar[str | None] = "oracle"
    position_members: ClassVar[tuple[str, ...]] = ("commit_scn", "scn")
    omits_unchanged_values: ClassVar[bool] = False

    scn: Number = None
    commit_scn: Number = None

    @classmethod
    def positions(cls, blocks: Sequence[Self]) -> Positions:
        zeros = np.zeros(len(blocks), np.int64)
        commits = whole_numbers([block.commit_scn or block.scn for block in blocks])
        changes = whole_numbers([block.scn for block in blocks])
        return Positions(commits, within=null_as_zero(changes), server=zeros, lsn_only=zeros.astype(bool))
