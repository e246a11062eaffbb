"""What the jobs `snapshot` and `verify` need from a table's model in order to read its source database or an export.

The jobs hold all that is the same for every table. `relational/` and `cassandra/access/` implement these contracts.
"""
