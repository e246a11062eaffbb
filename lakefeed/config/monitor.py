"""Settings of the probes and of their alerts."""

from lakefeed.config.values import Section


class MonitorSettings(Section):
    pass
