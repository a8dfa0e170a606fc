"""A report as Markdown, to paste into an issue. GitHub shows any text in it as it is.

A backslash is enough against markup. But GitHub finds mentions, issue numbers, emoji, formulas and links after it has
undone backslashes, and spares only code. So a word that could be one of those goes into a code span. llmduel's own
words and figures have none of these shapes, which is why nothing here needs to know who wrote a word.
"""

import html
import re
import textwrap
from collections.abc import Iterable, Iterator
from itertools import groupby

from backends.analysis.experiment import Experiment
from backends.commands import subject_of
from tui.reports.chat import Turn, chat_of
from tui.reports.content import Report, in_full, method_paragraph, report_of
from tui.reports.forks import KEY, Forks
from tui.reports.replies import LEFT_OUT, bracketed, clipped, diff_extent, diff_pieces, quoted_round
from tui.reports.tables import Table
from tui.wording import escape_controls

# An issue holds 65,536 characters.
_QUOTED_CHARS, _CELL_CHARS, _FINDING_CHARS = 6000, 300, 2000
_CHAT_CHARS = 24_000
_BLOCK_COLUMNS, _MOST_FORKS = 100, 5
_MARKUP = re.compile(r"[\\`*~<>\[\]&#]|(?<![^\W_])_|_(?![^\W_])")
_LIVE = re.compile(
    r"""[@$] | \#\d | (gh|cve)-\d | // | www\.
    | :(?!\d\d([+-]\d\d)?:)[\w+-]+:               # an emoji, but not a time of day
    | \.(?!(cpp|toml|jsonl?|gguf|txt)\b)[^\W\d]   # a domain, but not an ending that no domain has
    | (?<![^\W_])(?=\d*[a-f])[0-9a-f]{7,}         # a commit""",
    re.IGNORECASE | re.VERBOSE,
)


def markdown_report(experiment: Experiment) -> bytes:
    return ("\n\n".join(_paragraphs(experiment)) + "\n").encode()


def _paragraphs(experiment: Experiment) -> Iterator[str]:
    report = report_of(experiment)
    if chat := chat_of(experiment, _CHAT_CHARS):
        yield from _chat(chat)
        yield from ("## The last turn, measured", inline(report.headline))
    else:
        yield f"## {inline(report.headline)}"
    yield from map(inline, report.summary)
    yield "\n".join(f"- **{side.upper()}** {inline(server)}" for side, server in report.sides.items())
    yield f"Measured with llmduel: {inline(report.byline)}"
    yield from _table(in_full(report.figures, report.names))
    for title, table in report.sections.items():
        yield f"### {inline(title)}"
        yield from _table(in_full(table, report.names))
    for title, line in report.further_commands.items():
        yield from (f"### {inline(title)}", block(line))
    if report.findings:
        yield "### Findings"
    for entry in report.findings:
        yield f"- **{entry.kind}** {inline(clipped(f'{entry.message} {entry.advice}', _FINDING_CHARS))}"
        if entry.log:
            yield textwrap.indent(block(clipped(entry.log, _FINDING_CHARS)), "  ")
    if report.forks:
        yield from _forks(report.forks.at_most(_MOST_FORKS), experiment.private)
    for side, table in report.token_use.items():
        yield f"### Where the prompt's tokens go: {inline(report.names[side])}"
        yield from _table(table)
    yield from _method(experiment, report)
    for title, table in report.appendix.items():
        yield f"### {title}"
        yield from _table(table)
    yield from _texts(subject_of(experiment))


def _chat(turns: list[Turn]) -> Iterator[str]:
    yield "## The conversation"
    for turn in turns:
        yield f"### {turn.title}"
        if turn.prompt:
            yield block(_wrapped(f"› {turn.prompt}"))
        for reply in turn.replies.values():
            yield " ".join([f"**{inline(reply.name)}**: {inline(reply.figures)}.", *map(inline, reply.notes)])
            if reply.text:
                yield block(_wrapped(reply.text))


def _wrapped(text: str) -> str:
    """A code block scrolls sideways, where the end of a line would be out of sight."""
    return "\n".join(textwrap.fill(line, _BLOCK_COLUMNS) for line in text.split("\n"))


def _method(experiment: Experiment, report: Report) -> Iterator[str]:
    yield from ("### Method", inline(method_paragraph(experiment)))
    line, note = report.repeat.line, report.repeat.note
    if len(line) > _QUOTED_CHARS:
        note = f"This is shortened. The HTML and JSON reports have the whole command. {note}"
    if line:
        yield from ("To repeat it:", block(clipped(line, _QUOTED_CHARS)))
    if note:
        yield inline(note)


def _forks(forks: Forks, private: bool) -> Iterator[str]:
    sentences = [forks.summary]
    if forks.hidden:
        sentences.append(f"The HTML report has {forks.hidden} more.")
    if not private:
        sentences.append(KEY)
    yield from ("### Forks, worst first", inline(" ".join(sentences)))
    for fork in forks.worst:
        choices = {side.upper(): "  ".join(own) for side, own in fork.choices.items()}
        lines = {"prompt": fork.prompt, "shared": fork.shared} | choices
        yield inline(fork.title)
        yield block("\n".join(f"{title:>6} {text}" for title, text in lines.items() if text))


def _table(table: Table) -> Iterator[str]:
    def line(cells: Iterable[str], indented: bool = False) -> str:
        indent = "&emsp;" if indented else ""
        return f"| {indent}{' | '.join(cell(_short(text)) for text in cells)} |"

    rule = line("--:" if place in table.numeric else ":--" for place in range(len(table.header)))
    yield "\n".join((line(table.header), rule, *(line(row.cells, row.kind == "minor") for row in table.rows)))
    if table.caption:
        yield inline(table.caption)


def _short(text: str) -> str:
    return text if len(text) <= _CELL_CHARS else text[:_CELL_CHARS] + "…"


def _texts(experiment: Experiment) -> Iterator[str]:
    if experiment.private:
        yield LEFT_OUT
    most_chars = _QUOTED_CHARS * 2 // max(2, len(experiment.duel.sides))
    if not (quoted := quoted_round(experiment, most_chars)):
        return
    yield "### Prompt and replies"
    yield f"From {inline(quoted.place + '.')}"
    for title, text in (*quoted.prompts, *quoted.replies.values()):
        yield _folded(title, text)
    for a, other, divergence in quoted.diffs:
        diff = clipped("".join(bracketed(*piece) for piece in diff_pieces(divergence)), 2 * most_chars)
        key = f"{bracketed('a', f'only {a}')} {bracketed('b', f'only {other}')}"
        yield _folded(f"Word diff: {key} {diff_extent(divergence)}".strip(), _wrapped(diff))


def _folded(title: str, text: str) -> str:
    """The title is HTML, where Markdown's escapes do not count, and it may hold a label."""
    words = (
        f"<code>{html.escape(word, quote=False)}</code>" if _LIVE.search(word) else html.escape(word, quote=False)
        for word in title.split()
    )
    return f"<details><summary>{' '.join(words)}</summary>\n\n{block(text)}\n\n</details>"


def inline(text: str) -> str:
    """Text that is safe in a line that has already begun."""
    spans = []
    for live, group in groupby(escape_controls(text).split(), lambda word: bool(_LIVE.search(word))):
        words = " ".join(group)
        if not live:
            spans.append(_MARKUP.sub(r"\\\g<0>", words))
            continue
        # The quotes and the punctuation around it are the sentence's.
        core = words.lstrip("(“").rstrip(".,;)”")
        before, _, after = words.partition(core)
        spans.append(before + _code(core) + after)
    return " ".join(spans)


def cell(text: str) -> str:
    return inline(text).replace("|", r"\|")


def block(text: str) -> str:
    fence = "`" * max(3, _longest_backticks(text) + 1)
    return f"{fence}text\n{escape_controls(text, keep_tabs=True)}\n{fence}"


def _code(text: str) -> str:
    ticks = "`" * (_longest_backticks(text) + 1)
    pad = " " if "`" in text else ""
    return f"{ticks}{pad}{text}{pad}{ticks}"


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
