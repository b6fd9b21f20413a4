"""Geometry for the HTML page's charts. The template draws it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from assay.core.report import Curve, Finding, HeatMap


@dataclass(frozen=True)
class Axis:
    """Maps values between `low` and `high` onto 0 to 100, clamping the rest."""

    low: float
    high: float

    @classmethod
    def around(cls, values: Iterable[float | None], margin: float = 0.08) -> "Axis":
        known = [value for value in values if value is not None] or [0.0]
        padding = margin * (max(known) - min(known)) or 0.5
        return cls(min(known) - padding, max(known) + padding)

    def at(self, value: float) -> float:
        return round(min(max(100 * (value - self.low) / (self.high - self.low), 0), 100), 2)

    def ticks(self, most: int = 6) -> list[float]:
        rough = (self.high - self.low) / most
        power = 10 ** math.floor(math.log10(rough))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
        first, last = math.ceil(self.low / step), math.floor(self.high / step)
        return [float(f"{count * step:.10g}") for count in range(first, last + 1)]


def interval_axis(finding: Finding, findings: Sequence[Finding]) -> Axis:
    """One axis for all findings with the same tolerance, so that they can be compared by eye."""
    if "rank" in finding.details:
        return Axis.around([each.value for each in findings], 0.3)
    if finding.boundary is None:
        ends = list(finding.interval or ())
        return Axis.around([*ends, *([0, 1] if all(0 <= end <= 1 for end in ends) else [])], 0.03)
    alike = [each for each in findings if each.boundary == finding.boundary]
    ends = [end for each in alike for end in each.interval or ()]
    return Axis.around([*ends, 0, 2 * finding.boundary, -finding.boundary])


@dataclass(frozen=True)
class TraceChart:
    across: Axis
    up: Axis
    line: str
    band: str

    def down(self, value: float) -> float:
        return round(100 - self.up.at(value), 2)


@dataclass(frozen=True)
class LineChart:
    across: Axis
    up: Axis
    lines: dict[str, list[tuple[float, float]]]
    """Points from 0 to 100, measured from the top left."""
    across_ticks: dict[float, str]
    up_ticks: dict[float, str]


def line_chart(curve: Curve) -> LineChart:
    log_x, log_y = (curve.logarithmic in (axis, "both") for axis in ("across", "up"))
    scaled = {
        name: [
            (math.log10(x) if log_x else x, math.log10(y) if log_y else y)
            for x, y in line
            if (x > 0 or not log_x) and (y > 0 or not log_y)
        ]
        for name, line in curve.lines.items()
    }
    points = [point for line in scaled.values() for point in line]
    across = Axis.around([x for x, _ in points], 0.01)
    up = Axis.around([y for _, y in points])
    lines = {
        name: [(across.at(x), round(100 - up.at(y), 2)) for x, y in line]
        for name, line in scaled.items()
    }
    marks = _labelled(across, 8, log_x)
    if not log_x and all(x == int(x) for x, _ in points):
        marks = {tick: f"{int(tick):,}" for tick in marks if tick == int(tick)}
    return LineChart(across, up, lines, marks, _labelled(up, 6, log_y))


def _labelled(axis: Axis, most: int, logarithmic: bool) -> dict[float, str]:
    ticks = axis.ticks(most)
    if not logarithmic:
        return {tick: f"{tick:g}" for tick in ticks}
    powers = [tick for tick in ticks if tick == int(tick)]
    return {tick: f"{10**tick:.3g}" for tick in (powers if len(powers) > 1 else ticks)}


def heat_scale(source: HeatMap) -> float:
    """The size of value that gets the full colour."""
    return max((abs(value) for row in source.values for value in row), default=0) or 1.0


def trace_chart(finding: Finding) -> TraceChart | None:
    trace = finding.trace
    if len(trace) < 2:
        return None
    # The first intervals span everything, so the later half sets the scale.
    late = [point for point in trace if 2 * point.items >= trace[-1].items]
    values = [value for point in late for value in (point.value, *(point.interval or ()))]
    across = Axis(0, trace[-1].items)
    up = Axis.around([*values, 0, finding.boundary], 0.25)
    if finding.alarm_at is not None:
        up = Axis.around([*(point.value for point in trace), 0, finding.alarm_at], 0.15)

    def path(points: Iterable[tuple[int, float]]) -> str:
        return " ".join(f"{across.at(items)},{100 - up.at(value):.2f}" for items, value in points)

    bounded = [(point.items, point.interval) for point in trace if point.interval]
    outline = [(n, ends[1]) for n, ends in bounded] + [(n, ends[0]) for n, ends in bounded[::-1]]
    return TraceChart(
        across, up, path((point.items, point.value) for point in trace), path(outline)
    )
