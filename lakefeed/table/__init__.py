"""What a table's rows are, given its raw and merged files. The jobs all read a table through this package.

model.py          `TableModel`, the interface that the jobs use; start here
whole_rows/       the model of relational tables; Cassandra's is in `lakefeed.cassandra`
plan.py           which files make up the table, and its columns
schema/           how the columns follow the source's schema changes
current_rows.py   the one query that applies changes to rows, written for any engine through dialects/
engines/          running that query as a merge, on DuckDB or Spark
access/           what `snapshot` and `verify` need of a model to read its source
completeness/     whether any rows are missing
doubts/           whether the rows that are there may be wrong
history/          the type 2 table of `mode: history`
"""
