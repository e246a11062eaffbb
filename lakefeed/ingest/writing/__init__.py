"""Turns a decoded batch into raw rows and commits them. `writer` runs the other modules as its steps."""
