"""The job that compares every value of a table with its source, and repairs what differs."""

from lakefeed.table.access.comparison import VerifyOptions
from lakefeed.verify.job import verify_tables

__all__ = ["VerifyOptions", "verify_tables"]
