"""Unity Catalog, on Databricks or as the open server.

An entry is an external table over a whole Delta table, so merges, rollbacks and compactions need no change in the
catalog. Only its list of columns has to follow the log.
"""
