"""Compares a table of whole rows with its source by checksums of key ranges, and writes corrections.

Start at `comparison`, which calls the rest.
"""
