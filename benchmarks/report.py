"""Runs a comparison, and gives its medians as a Markdown table and as a chart."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.comparison import WITH_START_UP, Comparison
from benchmarks.measure import Measurement

HEADER = (
    "| Work | Contender | Wall s | Range s | CPU s | Peak MB | Start-up s | Events/s | lakefeed's speed | Target |\n"
    + "|---" * 10
    + "|"
)


@dataclass
class Result:
    comparison: Comparison
    runs: dict[str, list[Measurement]]

    def median(self, name: str, quantity: str = "wall") -> float:
        return float(median(getattr(run, quantity) for run in self.runs[name]))

    def rows(self) -> str:
        lines, events = [], self.comparison.events
        for name, runs in self.runs.items():
            wall, first, judged_by = self.median(name), name == "lakefeed", self.comparison.judged_by
            speed = self.median(name, judged_by) / self.median("lakefeed", judged_by)
            cells = [self.comparison.title * first, name, f"{wall:.2f}"]
            cells += [f"{min(run.wall for run in runs):.2f}-{max(run.wall for run in runs):.2f}"]
            cells += [f"{self.median(name, 'cpu'):.1f}", f"{self.median(name, 'memory') / 1e6:,.0f}"]
            cells += [
                f"{self.median(name, 'start_up'):.1f}",
                f"{events / wall:,.0f}" if events and "tenth" not in name else "",
            ]
            cells += [
                "" if first else f"{speed:.3g}x",
                self._memory_verdict() if first else self._time_verdict(name, speed),
            ]
            lines.append(f"| {' | '.join(cells)} |")
        return "\n".join(lines)

    def _time_verdict(self, name: str, speed: float) -> str:
        if limit := self.comparison.limits.get(name):
            return f"at most {limit:.2g}x: {_verdict(speed <= limit)}"
        if target := self.comparison.targets.get(name):
            return f"{target:.2g}x: {_verdict(speed >= target)}"
        return ""

    def _memory_verdict(self) -> str:
        most = self.comparison.most_memory
        if isinstance(most, tuple):
            most = self.median(most[0], "memory") * most[1] if most[0] in self.runs else None
        return f"{most / 1e6:,.0f} MB: {_verdict(self.median('lakefeed', 'memory') <= most)}" if most else ""


def compare(comparison: Comparison, repeat: int, without: Sequence[str] = ()) -> Result:
    """Leaves out the contenders whose names begin with one of `without`."""
    runs: dict[str, list[Measurement]] = defaultdict(list)
    for _ in range(repeat):
        for name, contender in comparison.contenders.items():
            if name != "lakefeed" and name.startswith(tuple(without)):
                continue
            runs[name].append(run := contender.run())
            if contender.also_with_start_up:
                runs[name + WITH_START_UP].append(run.from_launch())
            print(f"{comparison.title}, {name}: {run.wall:.2f} s, {run.memory / 1e6:.0f} MB", file=sys.stderr)
            if run.result != contender.truth:
                raise SystemExit(f"{comparison.title}: {name} gave {run.result}, and the truth is {contender.truth}.")
    return Result(comparison, dict(runs))


def _verdict(met: bool) -> str:
    return "met" if met else "missed"


def chart(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    shown = [[name for name in result.runs if "tenth" not in name] for result in results]
    figure = Figure(figsize=(8, sum(0.45 + 0.25 * len(names) for names in shown)), layout="constrained")
    panels = figure.subplots(len(results), squeeze=False, height_ratios=list(map(len, shown)))[:, 0]
    for panel, result, names in zip(panels, results, shown, strict=True):
        colours = ["#1f6feb" if name == "lakefeed" else "#b6bec8" for name in names]
        panel.bar_label(panel.barh(names, list(map(result.median, names)), color=colours), fmt="%.3g s", padding=3)
        panel.set_title(result.comparison.title, loc="left", fontsize=10, fontweight="bold")
        panel.set(xticks=[], xmargin=0.1, frame_on=False)
        panel.tick_params(length=0)
        panel.invert_yaxis()
    figure.savefig(path, dpi=110)
