"""PyIceberg reads and writes through the lake's `Store`, so it needs no credentials, and reaches nothing else."""

import io
from typing import Any

from pyiceberg.io import FileIO, InputFile, OutputFile

from lakefeed.catalogs.base import location_of
from lakefeed.lake import paths
from lakefeed.lake.store import Store

_STORE = "lakefeed.store"


class OutsideLake(Exception):
    def __init__(self, location: str) -> None:
        self.location = location


class MissingFile(FileNotFoundError):
    def __init__(self, location: str) -> None:
        super().__init__(f"{location} is gone")
        self.location = location


def io_properties(store: Store | None) -> dict[str, Any]:
    """Makes a PyIceberg catalog use `LakeIO`."""
    return {"py-io-impl": f"{__name__}.{LakeIO.__name__}", _STORE: store}


def path_of(store: Store, location: str) -> str:
    root = location_of(store, paths.ROOT)
    if not location.startswith(root):
        raise OutsideLake(location)
    return location.removeprefix(root)


class LakeIO(FileIO):
    def new_input(self, location: str) -> "LakeFile":
        return LakeFile(self.properties[_STORE], location)

    def new_output(self, location: str) -> "LakeFile":
        return self.new_input(location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        """PyIceberg deletes nothing. `snapshots.delete_unused_metadata` does, once no reader needs a file."""


class LakeFile(InputFile, OutputFile):
    """A metadata file, which is read whole and written in one step."""

    def __init__(self, store: Store, location: str) -> None:
        super().__init__(location)
        self._store, self._path = store, path_of(store, location)
        self._written: int | None = None

    def __len__(self) -> int:
        return len(self.open().getvalue()) if self._written is None else self._written

    def exists(self) -> bool:
        return self._store.read(self._path) is not None

    def open(self, seekable: bool = True) -> io.BytesIO:
        if (data := self._store.read(self._path)) is None:
            raise MissingFile(self.location)
        return io.BytesIO(data)

    def to_input_file(self) -> InputFile:
        return self

    def create(self, overwrite: bool = False) -> "_Draft":
        return _Draft(self)

    def write(self, data: bytes) -> None:
        self._store.storage.write(self._path, data)
        self._written = len(data)


class _Draft:
    """Unlike a `BytesIO`, it is not closed, and so not stored, when it is dropped half written."""

    def __init__(self, file: LakeFile) -> None:
        self._file, self._data = file, io.BytesIO()

    def write(self, b: bytes) -> int:
        return self._data.write(b)

    def tell(self) -> int:
        return self._data.tell()

    def close(self) -> None:
        self._file.write(self._data.getvalue())

    def __enter__(self) -> "_Draft":
        return self

    def __exit__(self, exctype: type[BaseException] | None, excinst: object, exctb: object) -> None:
        if exctype is None:
            self.close()
