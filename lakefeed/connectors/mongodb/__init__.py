"""MongoDB. A collection is a table of `_id` and `document`, whose texts documents.py defines."""
