"""The options of one call of `init`, and how they add to the choices that the config has from earlier calls."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from lakefeed.config.init import InitSettings
from lakefeed.errors import UsageError
from lakefeed.kafka.unread_topics import prefix_of
from lakefeed.setup.sampling import SNAPSHOT_RECORDS


@dataclass(frozen=True)
class InitOptions:
    sections: dict[str, Any]  # top-level settings as typed, so that ${VAR} is written and not its value
    topics: str | None = None
    exclude: str | None = None
    source: str | None = None
    ddl: str | None = None
    shards: bool | None = None
    snapshot_records: int = SNAPSHOT_RECORDS  # see `Sampler`

    def __post_init__(self) -> None:
        for pattern in (self.topics, self.exclude):
            try:
                re.compile(pattern or "")
            except re.error as error:
                cause = f"{pattern!r} is not a regular expression: {error}."
                raise UsageError(cause, "Write .* for any text.") from None

    def choice(self, kept: InitSettings) -> InitSettings:
        """What this call looks for. --topics stands in for the earlier ones, and --exclude adds to them."""
        return InitSettings(
            topics=[self.topics] if self.topics else kept.topics,
            exclude=_with(kept.exclude, self.exclude),
            shards=kept.shards if self.shards is None else self.shards,
            ddl=self.ddl or kept.ddl,
        )

    def to_keep(self, kept: InitSettings, read: Collection[str]) -> InitSettings:
        """What a later call without options looks for. `read` are the topics that the config read before this call."""
        topics = kept.topics
        if self.topics and not topics:
            # The connectors that this --topics is not about were taken whole, and stay so.
            narrowed = {prefix_of(topic) for topic in read if re.match(self.topics, topic)}
            whole = {f"{prefix}." if (prefix := prefix_of(topic)) else topic for topic in read}
            topics = sorted(re.escape(start) for start in whole if start.removesuffix(".") not in narrowed)
        return self.choice(kept).model_copy(update={"topics": _with(topics, self.topics)})


def _with(patterns: list[str], another: str | None) -> list[str]:
    return [*patterns, another] if another and another not in patterns else patterns
