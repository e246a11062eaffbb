"""What a lake holds and how it changes safely: the raw and merged Delta tables, their commits, and small documents.

`paths` is the layout, and the only place that builds a path. `store` reads and writes the files. `delta` makes each
commit conditional on the version that it was built on; `raw` and `merged` are the two kinds of table on top of it.
"""
