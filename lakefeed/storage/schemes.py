"""Chooses the `Storage` for the config's `lake`."""

import pkgutil
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The config imports this module, and `lakefeed --help` must not wait for Arrow and DuckDB.
    from lakefeed.storage.base import Storage

# A new storage adds its line here. Each is imported only when a lake uses it, since cloud libraries are slow to import.
_BY_SCHEME = {
    "s3": "lakefeed.storage.s3:S3Storage",
}
_DISK = "lakefeed.storage.disk:DiskStorage"
SCHEMES = tuple(_BY_SCHEME)
LOCATION_FORMS = " or ".join(["a folder", *(f"{scheme}://bucket/prefix" for scheme in SCHEMES)])


def is_bucket_url(location: str) -> bool:
    """True if the location names a bucket in an object store that lakefeed knows."""
    match = re.match(r"(\w+)://[^/]", location)
    return match is not None and match[1] in _BY_SCHEME


def open_storage(location: str) -> "Storage":
    """`location` is a bucket's URL or an absolute path."""
    name = _BY_SCHEME[location.partition("://")[0]] if is_bucket_url(location) else _DISK
    storage: Storage = pkgutil.resolve_name(name)(location)
    return storage
