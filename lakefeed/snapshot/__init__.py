"""Loads the rows that a table had before its stream began."""
