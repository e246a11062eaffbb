"""Changes that the config asks for in a table's columns and rows.

`mask` drops or hashes columns at ingest, before anything is stored. `select` is the `transform` of a merged table or
of a replication target: it chooses columns, filters rows and adds hashes. Both take their hashes from `hashes`.
"""
