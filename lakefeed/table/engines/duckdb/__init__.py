"""Merges on DuckDB, within a limit of memory."""
