"""Settings of a table's replication targets and transforms."""

from lakefeed.config.values import Section


class Target(Section):
    pass


class Transform(Section):
    pass


class Masking(Section):
    pass
