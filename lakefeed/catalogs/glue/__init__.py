"""AWS Glue's Data Catalog as a `Catalog`. It gets the entries of ../hive, in the form that Athena reads.

catalog.py    the `Catalog` itself
database.py   the entries as Glue's tables and partitions
client.py     the requests, their retries, and what their errors mean
"""
