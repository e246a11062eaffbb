"""What a scenario gives the report: contenders, their truths and the targets."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from benchmarks.measure import Measurement

WITH_START_UP = ", with its start-up"


@dataclass
class Contender:
    run: Callable[[], Measurement]
    truth: list[int]
    also_with_start_up: bool = False  # Each run then gives a second row, whose name ends in `WITH_START_UP`.


@dataclass
class Comparison:
    """The first contender is lakefeed. `targets` gives the least ratio of another's time to lakefeed's."""

    title: str
    contenders: dict[str, Contender]
    targets: dict[str, float] = field(default_factory=dict)
    events: int = 0
    most_memory: float | tuple[str, float] | None = None  # lakefeed's: bytes, or a share of another's
    limits: dict[str, float] = field(default_factory=dict)  # the greatest such ratio, for lakefeed on harder work
    judged_by: Literal["wall", "cpu"] = "wall"
