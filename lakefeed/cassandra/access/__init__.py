"""Scans, exports, comparisons and polls of a Cassandra table. Start at `access`."""
