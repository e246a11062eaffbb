"""Checks that stop a table whose rows may be wrong."""
