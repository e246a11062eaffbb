"""The Hive metastore as a `Catalog`. docs/engines.md lists its entries. Glue shares all but the last module.

catalog.py     the `Catalog` itself
sync.py        one pass that brings a table's entries up to date
entries.py     what each entry should be; views.py does the same for the live view
twins.py       a version's files in one folder, with timestamps that Hive can read
database.py    whose an entry is, and when it must change
metastore.py   the Thrift calls, and the only module that needs the driver
"""
