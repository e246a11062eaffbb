"""Jobs that remove data from the lake: the hourly compaction, and `reset`, `drop` and `retire`.

Compaction folds raw, expires the raw rows that are merged and old (`expiry`), and deletes unused files (`sweep`).
All of them are safe beside running writers and readers.
"""
