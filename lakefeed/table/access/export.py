"""The part of loading an export that depends on the table's model: how its files become rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lakefeed.exports import ExportOptions
from lakefeed.lake.loads import Load
from lakefeed.lake.raw import RawFile


@dataclass(frozen=True, kw_only=True)
class ExportRequest:
    path: Path  # a file, or a folder of them
    taken_ms: int  # when the export began
    shard: str | None
    options: ExportOptions
    note: Callable[[str], None]  # takes what the user should know about how the files are read


class StagedRows(NamedTuple):
    rows: int  # read from the export; those that become dead letters are in no file
    files: list[RawFile]


class ExportReader(ABC):
    """Reads one export for `snapshot --from`, which calls `open_load`, `stage`, `final_notes` and always `close`."""

    @abstractmethod
    def open_load(self) -> Load:
        """The load in which `stage` puts the rows. The caller commits or abandons it."""

    @abstractmethod
    def stage(self, file_bytes: int) -> Iterator[StagedRows]:
        """Stages all rows, about `file_bytes` at a time.

        Raises ExportError, with file and line, at anything that it cannot read exactly. Some faults show only after the
        last row, so nothing may be committed until the iterator has ended.
        """

    @abstractmethod
    def final_notes(self) -> list[str]:
        """What the user should know about the rows, once they are committed."""

    def close(self) -> None:  # noqa: B027
        """Closes the files and removes temporary ones."""
