"""Reads a table's export as typed batches, or says at which file and line it cannot."""

from lakefeed.exports.options import ExportError, ExportOptions
from lakefeed.exports.reader import read_export

__all__ = ["ExportError", "ExportOptions", "read_export"]
