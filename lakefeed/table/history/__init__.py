"""The type 2 table of `mode: history`."""
