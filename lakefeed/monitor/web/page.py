"""The status page: one document with its charts inline, no script, and nothing from other hosts."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import jinja2

from lakefeed.config import Config
from lakefeed.monitor.findings import KINDS, Finding, counted, span
from lakefeed.monitor.status import STATES, Status

_WIDTH, _HEIGHT = 120, 28
_POINTS = 60


class Chart(NamedTuple):
    line: str  # SVG points
    peak: float


def render_page(config: Config, status: Status) -> str:
    zone = ZoneInfo(config.timezone)
    incidents: dict[str, list[Finding]] = {}
    for finding in sorted((f for t in status.tables for f in t.findings), key=lambda f: KINDS.index(f.kind)):
        incidents.setdefault(finding.incident, []).append(finding)
    return _template().render(
        status=status,
        tables=sorted(status.tables, key=lambda table: STATES.index(table.state)),
        states=sorted(Counter(table.state for table in status.tables).items(), key=lambda s: STATES.index(s[0])),
        incidents=list(incidents.values()),
        ago=lambda ms: f"{span(status.at_ms - ms)} ago" if ms else "never",
        moment=lambda ms: datetime.fromtimestamp(ms / 1000, zone).strftime("%Y-%m-%d %H:%M:%S %Z"),
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lakefeed.monitor.web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"chart": _chart, "span": span, "counted": counted, "width": _WIDTH, "height": _HEIGHT}
    environment.filters |= {"number": _number}
    return environment.get_template("status.html")


def _number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:.2g}" if 0 < value < 10 else f"{value:,.0f}"


def _chart(times: Sequence[int], values: Sequence[float | None]) -> Chart | None:
    known = [(at, value) for at, value in zip(times, values, strict=True) if value is not None]
    if len(known) < 2:
        return None
    step = -(-len(known) // _POINTS)
    # Each point is the greatest of the samples that it stands for, so that no spike is lost.
    points = [max(known[at : at + step], key=lambda point: point[1]) for at in range(0, len(known), step)]
    first, length, peak = points[0][0], max(points[-1][0] - points[0][0], 1), max(value for _, value in points)
    places = ((_WIDTH * (at - first) / length, (_HEIGHT - 3) * value / (peak or 1)) for at, value in points)
    return Chart(" ".join(f"{x:.0f},{_HEIGHT - 1 - y:.1f}" for x, y in places), peak)
