"""Finds out that a topic comes from a connector which lakefeed does not read."""

from collections.abc import Iterable

from lakefeed.connectors import connector_named
from lakefeed.connectors.facts import TopicSample
from lakefeed.connectors.registry import UNIDENTIFIED
from lakefeed.debezium.connectors import WIDE_COLUMN, UnknownConnector, connector_of_class
from lakefeed.kafka.connector_settings import RunningConnector


def unknown_connector(
    subject: str, samples: Iterable[TopicSample], writers: Iterable[RunningConnector]
) -> UnknownConnector | None:
    """Flattened records may not say which connector wrote them, so the classes of their `writers` count too."""
    for sample in samples:
        if isinstance(sample.error, UnknownConnector):
            return sample.error
    for writer in writers:
        name = connector_of_class(writer.settings.get("connector.class", ""))
        if name and name not in WIDE_COLUMN and connector_named(name) is UNIDENTIFIED:
            return UnknownConnector(subject, name)
    return None
