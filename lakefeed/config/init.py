"""The `init` section: the choices of earlier calls of `lakefeed init`, which later ones keep."""

import re

from pydantic import field_validator

from lakefeed.config.values import Names, Section


class InitSettings(Section):
    topics: Names = []  # regular expressions, matched from the start of a topic's name; none stands for all topics
    exclude: Names = []
    shards: bool = True
    ddl: str | None = None
    skipped: Names = []  # topics that init has found to get no changes
    commented_out: frozenset[str] = frozenset()  # not a setting: the names that start a comment, as in `# orders:`

    @field_validator("topics", "exclude")
    @classmethod
    def _patterns_compile(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern} is not a regular expression: {error}") from None
        return patterns

    def selects(self, topic: str) -> bool:
        is_wanted = any(re.match(pattern, topic) for pattern in self.topics or ["[^_]"])
        return is_wanted and not any(re.match(pattern, topic) for pattern in self.exclude)
