"""The axes that every chart of the HTML page is drawn on."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tui.reports.html_tags import Html, tag

WIDTH, LEFT, RIGHT = 860, 64, 844
_TOP, _UNDER = 26, 44


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    step: float

    @property
    def ticks(self) -> list[float]:
        first, last = math.ceil(self.low / self.step - 1e-9), math.floor(self.high / self.step + 1e-9)
        return [number * self.step for number in range(first, last + 1)]

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)

    def x(self, value: float) -> float:
        return LEFT + self.share(value) * (RIGHT - LEFT)

    @property
    def labels(self) -> list[tuple[float, str]]:
        return [(self.x(tick), figure(tick)) for tick in self.ticks]


def round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def scale_for(values: Sequence[float], from_zero: bool = True) -> Scale:
    """Even one that does not start at zero spans a fifth of its top, so that a wobble stays small."""
    high = max((0, *values)) * 1.04 or 1
    low = 0 if from_zero else min(*values, high * 0.8)
    step = round_step((high - low) / 4)
    return Scale(math.floor(low / step) * step, math.ceil(high / step) * step, step)


def figure(value: float) -> str:
    return f"{value:,.10g}"


@dataclass(frozen=True)
class Panel:
    unit: str
    scale: Scale
    height: float = 170
    above: float = 0
    """The room that earlier panels take."""

    @property
    def top(self) -> float:
        return self.above + _TOP

    @property
    def bottom(self) -> float:
        return self.top + self.height

    def y(self, value: float) -> float:
        return self.bottom - self.scale.share(value) * self.height

    def axis(self) -> Iterator[Html]:
        yield tag("text", self.unit, x=LEFT, y=self.top - 10, class_="unit")
        for tick in self.scale.ticks:
            yield tag("path", d=f"M{LEFT} {self.y(tick):.1f}H{RIGHT}", class_="rule")
            yield tag("text", figure(tick), x=LEFT - 8, y=self.y(tick) + 4, class_="end")


def line(places: Iterable[tuple[float, float] | None], look: str) -> Html:
    """None breaks it. A place on its own is drawn as a dot."""
    steps, joined = [], False
    for place in places:
        if place:
            steps.append(f"{'L' if joined else 'M'}{place[0]:.1f} {place[1]:.1f}{'' if joined else 'h0'}")
        joined = place is not None
    return tag("path", d="".join(steps), class_=f"line {look}")


def chart(
    title: str, shapes: Iterable[Html], bottom: float, labels: Iterable[tuple[float, str]], unit: str, *key: Html | str
) -> Html:
    """`labels` and `unit` are those of the horizontal axis."""
    drawing = tag(
        "svg",
        *shapes,
        *(tag("text", text, x=x, y=bottom + 18, class_="middle") for x, text in labels),
        tag("text", unit, x=(LEFT + RIGHT) / 2, y=bottom + 38, class_="middle unit"),
        viewBox=f"0 0 {WIDTH} {bottom + _UNDER:.0f}",
        role="img",
        aria_label=title,
    )
    caption = tag("figcaption", tag("b", title), *(tag("span", entry) for entry in key))
    return tag("figure", caption, tag("div", drawing, class_="scrolls"))
