"""The parts that need PyIceberg, which `catalog` imports at their first use."""

from lakefeed.errors import UsageError

try:
    from lakefeed.catalogs.iceberg.connection import Entry, connected
    from lakefeed.catalogs.iceberg.erasure import count_bounds, remove_bounds
    from lakefeed.catalogs.iceberg.sync import pinned_folders, sync_entry
except ImportError:
    raise UsageError("`iceberg` needs its driver.", "Install it: pip install 'lakefeed[iceberg]'.") from None

__all__ = ["Entry", "connected", "count_bounds", "pinned_folders", "remove_bounds", "sync_entry"]
