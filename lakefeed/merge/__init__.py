"""The merge job: applies raw's changes to the typed table that readers see, and publishes it as a new version.

job.py        the steps of one table's merge; start here
readiness.py  whether a day is complete; undated.py is the same for a merge without a date
ingested.py   how far ingest has read, compared with Kafka
version.py    has the table's model write the new version's files
script.py     `merge --print-sql`
"""
