"""Scans and comparisons of a table in `mode: append`.

A row without a key cannot replace its twin. So a read must see exactly the rows up to a place in the log, which takes
one statement in one transaction, and a table is compared as a multiset.
"""
