"""The SQL of each engine. Each class builds on the one before it.

base.Dialect               what `CurrentRowsQuery` needs of an engine
casts.CastDialect          casts that fail instead of rounding
wire.WireDialect           decoding of Debezium's encodings; duckdb.py builds on this
portable.PortableDialect   the same without functions of our own, for spark.py and trino.py
"""
