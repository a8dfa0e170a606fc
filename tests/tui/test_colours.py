import re

import pytest
from rich.console import Console
from textual.color import Color

from tests.support.made_up import MadeUp
from tui.colours import ON_DARK, ON_EITHER, ON_LIGHT
from tui.reports.html_report import html_report
from tui.reports.terminal import closing_table


def luminance(colour):
    channels = (((part + 0.055) / 1.055) ** 2.4 for part in Color.parse(colour).normalized)
    return sum(part * weight for part, weight in zip(channels, (0.2126, 0.7152, 0.0722), strict=True)) + 0.05


@pytest.mark.parametrize(
    ("colours", "background", "least"),
    [(ON_DARK, "#121212", 4.5), (ON_LIGHT, "#e0e0e0", 4.5), (ON_EITHER, "#000000", 3), (ON_EITHER, "#ffffff", 3)],
)
def test_every_side_has_wcag_contrast_on_its_background(colours, background, least):
    ratios = [luminance(colour) / luminance(background) for colour in colours.values()]
    assert min(max(ratio, 1 / ratio) for ratio in ratios) >= least


def test_a_name_has_its_colour_in_the_terminal_and_on_the_page():
    duel = MadeUp(urls=("http://a", "http://b", "http://" + "c" * 40))
    duel.round_at(1, 10, 20, 30)
    segments = Console(width=120).render(closing_table(duel, ON_DARK))
    names = {each.text[0]: each.style.color.name for each in segments if each.text[:3] in ("A a", "B b", "C c")}
    assert names == {side.upper(): ON_DARK[side] for side in duel.sides}
    page = html_report(duel).decode()
    assert re.search(r'<th class="[\w ]*\bc">C ccc', page) and f".c {{ color: {ON_LIGHT['c']}; }}" in page
