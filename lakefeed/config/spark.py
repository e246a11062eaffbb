"""Settings of the Spark engine."""

from lakefeed.config.values import Section


class SparkSettings(Section):
    pass
