"""Reads table definitions from SQL text. What differs between databases is stated by a `DdlDialect`."""
