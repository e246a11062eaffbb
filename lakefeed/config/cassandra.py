"""Settings of a table whose source is Cassandra or ScyllaDB."""

from lakefeed.config.values import Section


class CassandraSettings(Section):
    pass
