"""Iceberg tables over the merged and history tables' own files, in any catalog that PyIceberg knows.

catalog.py     the `Catalog`, and what an erasure calls; it alone can be imported without PyIceberg
driver.py      what it imports at the first use
connection.py  PyIceberg's catalog, its errors, and which entries are lakefeed's
sync.py        one commit that makes an entry equal to the lake
schemas.py     columns and their ids
snapshots.py   writing snapshots, expiring them, and deleting their metadata
manifests.py   reading and writing Iceberg's Avro files
footers.py     a data file's counts and bounds
erasure.py     taking the bounds out of the manifests from before an erasure
lake_io.py     PyIceberg's way to the lake's files
"""
