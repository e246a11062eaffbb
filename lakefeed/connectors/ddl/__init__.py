"""Reads table definitions from SQL text."""
