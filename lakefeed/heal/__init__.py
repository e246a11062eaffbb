"""`heal`: mends from a table's `source` whatever stops the table or leaves it wrong.

job.py              finds a cause, applies its remedy and records that, until the table is clean; start here
diagnosis.py        the first cause that a table has, with its remedy
source_tables.py    the tables and partitions that came or went
merge_checks.py     the causes on which a merge would stop
keyless_letters.py  the dead letters that a load makes up for
treatment.py        applies a remedy through the jobs
backoff.py          how long a cause that has come back must wait
"""
