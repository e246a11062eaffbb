"""Compares every value of a table with its source, and mends what differs."""
