"""A duel as Markdown, to paste into an issue."""

import textwrap
from collections.abc import Iterable, Iterator

from backends.analysis.state import Duel
from backends.model.requests import SIDES
from tui import wording
from tui.reports.figures import figures_grid, heading, machine_grid, run_description
from tui.reports.grid import TableData
from tui.reports.markdown_text import block, cell, inline
from tui.reports.remarks import remarks
from tui.reports.replies import bracketed, diff_extent, diff_pieces, reply_comparison
from tui.reports.sample import LEFT_OUT, clipped, sample
from tui.reports.setups import setups_grid
from tui.reports.sweep import sweep_grid, sweep_sentences

# An issue holds 65,536 characters.
_QUOTED_CHARS, _CELL_CHARS, _REMARK_CHARS = 6000, 300, 2000
_DIFF_COLUMNS = 100


def markdown_report(duel: Duel) -> bytes:
    return ("\n\n".join(_paragraphs(duel)) + "\n").encode()


def _paragraphs(duel: Duel) -> Iterator[str]:
    yield f"## {inline(wording.headline(duel))}"
    yield inline(" ".join((*sweep_sentences(duel), reply_comparison(duel))) if duel.point else reply_comparison(duel))
    yield "\n".join(f"- **{side.upper()}** {inline(heading(duel, side)[1:])}" for side in SIDES)
    yield f"Measured with llmduel: {inline(run_description(duel))}"
    yield from _table(sweep_grid(duel) if duel.point else figures_grid(duel))
    if found := remarks(duel):
        yield "### Findings"
    for remark in found:
        yield f"- **{remark.label}** {inline(clipped(f'{remark.message} {remark.advice}', _REMARK_CHARS))}"
        if remark.log:
            yield textwrap.indent(block(clipped(remark.log, _REMARK_CHARS)), "  ")
    for title, grid in (("Set-ups", setups_grid(duel)), ("Machine", machine_grid(duel))):
        if grid.rows:
            yield f"### {title}"
            yield from _table(grid)
    yield from _texts(duel)


def _table(grid: TableData) -> Iterator[str]:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    header, *rows = (line(cell(_short(text)) for text in row) for row in (grid.header, *grid.rows))
    rule = line("--:" if place in grid.figures else ":--" for place in range(len(grid.header)))
    yield "\n".join((header, rule, *rows))
    if grid.caption:
        yield inline(grid.caption)


def _short(text: str) -> str:
    return text if len(text) <= _CELL_CHARS else text[:_CELL_CHARS] + "…"


def _texts(duel: Duel) -> Iterator[str]:
    if duel.private:
        yield LEFT_OUT
    if not (quoted := sample(duel, _QUOTED_CHARS)):
        return
    yield "### Prompt and replies"
    yield f"From {inline(quoted.place + '.')}"
    for title, text in (*quoted.prompts, *quoted.replies):
        yield _folded(title, text)
    if quoted.divergence:
        diff = clipped("".join(bracketed(*piece) for piece in diff_pieces(quoted.divergence)), 2 * _QUOTED_CHARS)
        # A code block scrolls sideways, where a change would be out of sight.
        wrapped = "\n".join(textwrap.fill(line, _DIFF_COLUMNS) for line in diff.split("\n"))
        key = " ".join(bracketed(side, f"only {side.upper()}") for side in SIDES)
        yield _folded(f"Word diff: {key} {diff_extent(quoted.divergence)}".strip(), wrapped)


def _folded(own_title: str, text: str) -> str:
    return f"<details><summary>{own_title}</summary>\n\n{block(text)}\n\n</details>"
