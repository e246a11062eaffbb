"""To be deleted once its last caller has moved."""

from lakefeed.kafka.records import Record

__all__ = ["Record"]
