"""The `source` block of MySQL's and MariaDB's events. A position is a binlog file's number and an offset in it."""

import re
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from lakefeed.debezium.source_block import (
    Number,
    Positions,
    SourceBlock,
    Text,
    as_text,
    null_as_zero,
    texts,
    whole_numbers,
)
from lakefeed.model.position import BINLOG_FILE_SHIFT

_FILE_NUMBER = re.compile(r"(?:^|\.)(-?[0-9]{1,9})\Z")


class MySqlSourceBlock(SourceBlock):
    connector_names: ClassVar[tuple[str, ...]] = ("mysql", "mariadb")
    dialect: ClassVar[str | None] = "mysql"
    position_members: ClassVar[tuple[str, ...]] = ("pos",)
    omits_unchanged_values: ClassVar[bool] = False

    server_id: Number = None
    file: Text = None  # such as mysql-bin.000042
    pos: Number = None
    row: Number = None  # counts the rows of one binlog event

    def log_name(self) -> str:
        return (as_text(self.file) or "").rpartition(".")[0]

    @classmethod
    def positions(cls, blocks: Sequence[Self]) -> Positions:
        files = texts([block.file for block in blocks]).dictionary_encode()
        file_numbers = pa.array(map(_file_number, files.dictionary.to_pylist()), pa.int64()).take(files.indices)
        offsets = whole_numbers([block.pos for block in blocks]).fill_null(-1).to_numpy()
        # An offset that is missing, negative or too large for its bits gives no position.
        unknown = np.asarray(file_numbers.is_null()) | (offsets >> BINLOG_FILE_SHIFT != 0)
        return Positions(
            position=pa.array((null_as_zero(file_numbers) << BINLOG_FILE_SHIFT) + offsets, mask=unknown),
            within=null_as_zero(whole_numbers([block.row for block in blocks])),
            server=null_as_zero(whole_numbers([block.server_id for block in blocks])),
            lsn_only=np.zeros(len(blocks), bool),
        )


def _file_number(file: str) -> int | None:
    found = _FILE_NUMBER.search(file)
    return int(found[1]) if found else None
