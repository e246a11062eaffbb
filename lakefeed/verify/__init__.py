"""The job that compares every value of a table with its source, and repairs what differs."""

from lakefeed.table.access.comparison import VerifyOptions
from lakefeed.verify.job import verify_tables
from lakefeed.verify.single_rows import read_rows

__all__ = ["VerifyOptions", "read_rows", "verify_tables"]
