"""What the lake needs from a disk or an object store."""

from typing import NamedTuple


class ListedFile(NamedTuple):
    path: str
    size: int
    modified_ms: int
