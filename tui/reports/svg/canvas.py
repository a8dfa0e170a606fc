"""A drawing as a list of SVG elements, laid out from the top down. `templates/chart.svg` writes them."""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from backends.model.requests import SIDES, Side
from tui.wording import one_line

LINE = 18
"""The height of a line of text."""
FONT, _TITLE_FONT = 13, 15
_BOLD_FACTOR = 1.14
_NARROW_CANVAS = 520
_EMS = dict.fromkeys(" .,:;'|!ijlI·", 0.34) | dict.fromkeys("()[]/-frt", 0.42) | dict.fromkeys("mwMW%@…→—", 1.0)
_SHAPES = (
    "M{l} {y}a{r} {r} 0 1 0 {d} 0a{r} {r} 0 1 0 -{d} 0",
    "M{x} {T}L{R} {y} {x} {B} {L} {y}z",
    "M{l} {t}h{d}v{d}h-{d}z",
    "M{x} {T}L{R} {b}H{L}z",
    "M{x} {B}L{R} {t}H{L}z",
    "M{L} {y}l{d} {r}v-{d}z",
    "M{R} {y}l-{d} {r}v-{d}z",
    "M{L} {y}m0 -{h}H{R}v{r}H{L}z",
)
"""Each side's outline about (x, y). l, t and b are one radius r from it, the capitals a little more; d is 2r, h r/2."""

Anchor = Literal["start", "middle", "end"]


def text_width(text: str, css: str = "") -> float:
    """The reader's font is not known, so this allows for the widest of the usual ones, DejaVu Sans."""
    size = _TITLE_FONT if "title" in css else FONT
    weight = _BOLD_FACTOR if "title" in css or "strong" in css else 1
    return sum(map(_ems, text)) * size * weight


def _ems(letter: str) -> float:
    if letter in _EMS:
        return _EMS[letter]
    if unicodedata.east_asian_width(letter) in "WF":
        return 1.25
    return 0.64 if letter.islower() or letter.isdigit() or letter in "_–" else 0.84


def wrapped(text: str, room: float, css: str = "") -> list[str]:
    """The text in lines that fit. A word is split only if it is longer than a line."""
    lines = [""]
    for word in one_line(text, len(text)).split():
        joined = f"{lines[-1]} {word}".lstrip()
        if text_width(joined, css) <= room:
            lines[-1] = joined
            continue
        lines.append("")
        for letter in word:
            if lines[-1] and text_width(lines[-1] + letter, css) > room:
                lines.append("")
            lines[-1] += letter
    return [line for line in lines if line]


class Scale(Struct, frozen=True):
    low: float
    high: float
    step: float

    @classmethod
    def around(cls, low: float, high: float, steps: float = 4) -> "Scale":
        """With round ends that take in both values."""
        step = round_step((high - low or abs(high) or 1) / steps)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return cls(first * step, max(last, first + 1) * step, step)

    @property
    def ticks(self) -> dict[float, str]:
        first, last = math.ceil(self.low / self.step - 1e-9), math.floor(self.high / self.step + 1e-9)
        return {number * self.step: f"{number * self.step:,.10g}" for number in range(first, last + 1)}

    def place(self, value: float, start: float, end: float) -> float:
        return start + (value - self.low) / (self.high - self.low) * (end - start)


def round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


class Element(NamedTuple):
    tag: str
    attributes: dict[str, str | float]
    text: str = ""
    tip: str = ""


class _Box(NamedTuple):
    left: float
    right: float
    top: float


class Key(NamedTuple):
    """An entry of a legend."""

    text: str
    css: str
    sign: Literal["line", "dashed", "band"]
    side: Side | None = None


class Canvas:
    def __init__(self, width: int) -> None:
        self.width = width
        self.y = 0.0
        """Where the next thing goes, and in the end the drawing's height."""
        self.elements: list[Element] = []
        self._texts: list[_Box] = []

    @property
    def narrow(self) -> bool:
        return self.width < _NARROW_CANVAS

    def text(self, x: float, top: float, text: str, css: str = "", anchor: Anchor = "start") -> None:
        self._texts.append(_box(x, top, text, css, anchor))
        classes = " ".join(filter(None, (css, "" if anchor == "start" else anchor)))
        # XML allows neither of these two.
        text = text.replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")
        self.elements.append(Element("text", {"class": classes, "x": x, "y": top + FONT}, text))

    def text_if_free(self, x: float, top: float, text: str, css: str = "", anchor: Anchor = "middle") -> bool:
        """Writes the text unless it would touch another. At the canvas's edge it moves inwards."""
        box = _box(x, top, text, css, anchor)
        shift = max(0, -box.left) - max(0, box.right - self.width)
        left, right = box.left + shift - 6, box.right + shift + 6
        touches = any(
            other.left < right and left < other.right and abs(other.top - top) < LINE for other in self._texts
        )
        if touches or box.right - box.left > self.width:
            return False
        self.text(x + shift, top, text, css, anchor)
        return True

    def lines(self, x: float, top: float, lines: Iterable[str], css: str = "", anchor: Anchor = "start") -> None:
        for place, line in enumerate(lines):
            self.text(x, top + place * LINE, line, css, anchor)

    def paragraph(self, text: str, css: str = "quiet") -> None:
        for line in wrapped(text, self.width, css):
            self.text(0, self.y, line, css)
            self.y += LINE + 2 if "title" in css else LINE

    def rect(self, x: float, y: float, width: float, height: float, css: str, tip: str = "") -> None:
        place: dict[str, str | float] = {"class": css, "x": x, "y": y, "width": width, "height": height}
        self.elements.append(Element("rect", place, tip=tip))

    def path(self, steps: str, css: str, tip: str = "") -> None:
        self.elements.append(Element("path", {"class": css, "d": steps}, tip=tip))

    def rule(self, x: float, y: float, to_x: float, to_y: float, css: str = "rule") -> None:
        self.path(f"M{x:.1f} {y:.1f}L{to_x:.1f} {to_y:.1f}", css)

    def whisker(self, left: float, right: float, y: float) -> None:
        self.path(f"M{left:.1f} {y - 5:.1f}v10m0 -5H{right:.1f}m0 -5v10", "whisker")

    def legend(self, keys: Sequence[Key]) -> None:
        """The keys side by side, on as many lines as they need."""
        x, sign_width = 0.0, 26
        for key in keys:
            lines = wrapped(key.text, self.width - sign_width)
            width = sign_width + max(map(text_width, lines), default=0)
            if x and x + width > self.width:
                x, self.y = 0, self.y + LINE
            self._sign(x, key)
            self.lines(x + sign_width, self.y, lines)
            self.y += LINE * max(0, len(lines) - 1)
            x += width + 14 if len(lines) == 1 else self.width
        if keys:
            self.y += LINE + 4

    def _sign(self, x: float, key: Key) -> None:
        middle = self.y + LINE / 2
        if key.sign == "band":
            self.rect(x, self.y + 2, 20, LINE - 4, key.css)
            return
        self.rule(x + 1, middle, x + 20, middle, f"line {key.css}" + (" dashed" if key.sign == "dashed" else ""))
        if key.side and key.sign == "line":
            self.path(outline(key.side, x + 10, middle, 4), key.side)


def _box(x: float, top: float, text: str, css: str, anchor: Anchor) -> _Box:
    width = text_width(text, css)
    left = x - width * {"start": 0, "middle": 0.5, "end": 1}[anchor]
    return _Box(left, left + width, top)


def outline(side: Side, x: float, y: float, r: float) -> str:
    """The path of a side's own shape, so that colour is not all that tells the sides apart."""
    wide = r * 1.2
    places = {"x": x, "y": y, "r": r, "d": 2 * r, "h": r / 2, "l": x - r, "t": y - r, "b": y + r}
    places |= {"L": x - wide, "R": x + wide, "T": y - wide, "B": y + wide}
    return _SHAPES[SIDES.index(side)].format_map({name: f"{place:.1f}" for name, place in places.items()})


def in_groups(count: int, most: int) -> Iterator[range]:
    """The places from 0 to `count`, in the fewest groups of much the same size that hold at most `most`."""
    size = math.ceil(count / math.ceil(count / most)) if count else 1
    return (range(start, min(count, start + size)) for start in range(0, count, size))
