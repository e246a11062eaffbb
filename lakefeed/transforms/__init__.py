"""Column choice, row filters and hashes: for targets, for merged tables, and at ingest."""
