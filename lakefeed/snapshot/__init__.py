"""The jobs that load rows from outside the change stream: by a scan of the source, from an export, or by polling.

None of them prints. They take the columns that the connector withholds from each table's `debezium` settings, so pass
a config that `with_withheld_columns` has completed.
"""

from lakefeed.snapshot.from_export import load_export
from lakefeed.snapshot.from_source import scan_sources
from lakefeed.snapshot.poll import poll_if_due, poll_tables
from lakefeed.snapshot.reports import PollReport, SnapshotReport
from lakefeed.table.access.scan import ScanOptions

__all__ = ["PollReport", "ScanOptions", "SnapshotReport", "load_export", "poll_if_due", "poll_tables", "scan_sources"]
