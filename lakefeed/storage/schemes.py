"""Chooses the `Storage` for the config's `lake`."""

import pkgutil
import re
from typing import TYPE_CHECKING, NamedTuple

from lakefeed.errors import UsageError

if TYPE_CHECKING:  # The config imports this module, and `lakefeed --help` must not wait for Arrow and DuckDB.
    from lakefeed.storage.base import Storage


class _Scheme(NamedTuple):
    class_name: str
    bucket_form: str = "bucket"
    extra: str = "all"


# A new storage adds its line here. Each is imported only when a lake uses it, since cloud libraries are slow to import.
_BY_SCHEME = {
    "s3": _Scheme("lakefeed.storage.s3:S3Storage"),
    "abfss": _Scheme("lakefeed.storage.azure:AzureStorage", "container@account.dfs.core.windows.net", "azure"),
    "gs": _Scheme("lakefeed.storage.google:GoogleStorage", extra="gcs"),
}
_DISK = _Scheme("lakefeed.storage.disk:DiskStorage")
SCHEMES = tuple(_BY_SCHEME)
LOCATION_FORMS = " or ".join(["a folder", *(f"{name}://{own.bucket_form}/prefix" for name, own in _BY_SCHEME.items())])

OSS_CAUSE = (
    "Alibaba OSS cannot hold a lake: its uploads take neither If-None-Match nor If-Match, and its own "
    "x-oss-forbid-overwrite is ignored once a bucket has had versioning, so two writers could overwrite each other."
)
OSS_FIX = "Keep the lake on a shared file system, or on a store that has conditional writes."


def is_oss(endpoint_host: str | None) -> bool:
    return (endpoint_host or "").endswith(".aliyuncs.com")


def is_bucket_url(location: str) -> bool:
    """True if the location names a bucket in an object store that lakefeed knows."""
    match = re.match(r"(\w+)://[^/]", location)
    return match is not None and match[1] in _BY_SCHEME


def open_storage(location: str) -> "Storage":
    """`location` is a bucket's URL or an absolute path."""
    name = location.partition("://")[0]
    scheme = _BY_SCHEME[name] if is_bucket_url(location) else _DISK
    try:
        storage_class = pkgutil.resolve_name(scheme.class_name)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{name}:// needs the Python module {error.name}.", f"Install it: pip install 'lakefeed[{scheme.extra}]'."
        ) from None
    storage: Storage = storage_class(location)
    return storage
