"""Where a side's reply first leaves A's, and how far its predictions were from A's at each token before that."""

import unicodedata
from bisect import bisect_right
from itertools import groupby

from backends.analysis.duel import Duel
from backends.commands.quality.divergence import Fork, Pair, token_text, top_tokens
from backends.commands.quality.grades import DAMAGED_KL, SHIFTED_KL, qualities
from backends.model.observations import Position
from tui.commands.quality.json_types import ChoiceJson, ForkJson, TokenJson
from tui.reports.forks import BRACKETS, Forks, ShownFork
from tui.wording import escape_controls, kl_text, one_line, plural

_TOP_TOKENS, _SHARED_CHARS, _PROMPT_CHARS, _TOKEN_CHARS = 4, 120, 140, 40
_VISIBLE = {" ": "␣", "\n": "↵", "\t": "⇥"}
_STEPS = ("close", "shifted", "far")
_MEANINGS = (f"KL under {SHIFTED_KL:g}", f"from {SHIFTED_KL:g}", f"from {DAMAGED_KL:g}", "the fork", "not compared")
_LEGEND = [(level, words.join(BRACKETS[level])) for level, words in zip(BRACKETS, _MEANINGS, strict=True)]


def forks_of(duel: Duel) -> Forks | None:
    """None where no replies were compared."""
    sides = [each for each in qualities(duel).values() if each.pairs]
    if not sides:
        return None
    counts = []
    for each in sides:
        count = f"{each.side.upper()} forks from A on {len(each.forks)} of {plural(each.prompts, 'prompt')}"
        near_ties = sum(bool(pair.fork and pair.fork.near_tie) for pair in each.forks)
        counts.append(f"{count}, {near_ties} at a near tie" if each.forks else count)
    found = [(pair, pair.fork) for each in sides for pair in each.forks if pair.fork]
    worst = [_shown(pair, fork, duel.private) for pair, fork in sorted(found, key=lambda each: -each[1].kl)]
    return Forks(f"{'; '.join(counts)}.", worst, _LEGEND)


def visible(token: str) -> str:
    """A mark with no letter before it, and any character that draws nothing, would be lost beside a figure."""

    def shown(place: int, character: str) -> str:
        if character in _VISIBLE or not character.isprintable():
            return _VISIBLE.get(character) or character.encode("unicode_escape").decode()
        lone_mark = place == 0 and unicodedata.category(character).startswith("M")
        return f"◌{character}" if lone_mark else character

    cut = "…" if len(token) > _TOKEN_CHARS else ""
    return "".join(shown(*each) for each in enumerate(token[:_TOKEN_CHARS])) + cut or "(no text)"


def _shown(pair: Pair, fork: Fork, private: bool) -> ShownFork:
    side = pair.b.side
    kind = f" ({one_line(pair.kind, 40)})" if pair.kind else ""
    least = "" if fork.a.top and fork.b.top else "at least "
    title = (
        f"{side.upper()}, prompt {pair.b.started.round}{kind}, token {_place(pair) + 1}: "
        f"{'a near tie' if fork.near_tie else 'a confident disagreement'}, KL {least}{kl_text(fork.kl)}"
    )
    choices = {"a": _choices(fork.a, fork.b, private), side: _choices(fork.b, fork.a, private)}
    if fork.ended:
        choices[fork.ended] = ["ended its reply"]
    if private:
        return ShownFork(side, title, fork.near_tie, "", "", choices, [])
    asked = " ".join(pair.a.messages[-1].content.split())
    shared = _ending(fork.shared, _SHARED_CHARS).replace("\n", "↵")
    prompt = escape_controls(_ending(asked, _PROMPT_CHARS))
    return ShownFork(side, title, fork.near_tie, prompt, escape_controls(shared), choices, _stretches(pair))


def _ending(text: str, most: int) -> str:
    return "…" + text[-most:] if len(text) > most else text


def _choices(own: Position, other: Position, private: bool) -> list[str]:
    """The other side's top token is listed however unlikely it is here."""
    if not own.top:
        return ["another token" if private else visible(token_text(own.token))]
    choices, rival = [], other.top[0] if other.top else own.top[0]
    for place, (token, (text, probability)) in enumerate(zip(own.top, top_tokens(own), strict=True)):
        if place < _TOP_TOKENS or token == rival:
            name = f"#{place + 1}" if private else visible(text)
            share = f"{probability:.0%}" if probability >= 0.1 else f"{probability:.1%}"
            choices.append(f"{name}\N{NO-BREAK SPACE}{'<0.1%' if probability < 0.001 else share}")
    if rival not in own.top and not private:
        choices.append(f"{visible(token_text(rival))} not in its top {len(own.top)}")
    return choices


def _place(pair: Pair) -> int:
    """The position of the fork, which is the last token that was compared."""
    return max(place for place, token in enumerate(pair.tokens) if token.kl is not None)


def _stretches(pair: Pair) -> list[tuple[str, str]]:
    levels = [
        "after" if token.kl is None else _STEPS[bisect_right((SHIFTED_KL, DAMAGED_KL), token.kl)]
        for token in pair.tokens
    ]
    levels[_place(pair)] = "fork"
    stretches = []
    for level, group in groupby(zip(levels, pair.tokens, strict=True), lambda each: each[0]):
        text = "".join(token.text for _, token in group)
        stretches.append((level, (visible(text) if level == "fork" else escape_controls(text)).join(BRACKETS[level])))
    return stretches


def fork_json(pair: Pair, fork: Fork, private: bool) -> ForkJson:
    def choice(position: Position) -> ChoiceJson:
        top = [TokenJson(None if private else text, round(p, 6)) for text, p in top_tokens(position)]
        return ChoiceJson(None if private else token_text(position.token), top)

    return ForkJson(
        round=pair.b.started.round,
        kind=pair.kind or None,
        position=_place(pair),
        kl=round(fork.kl, 6),
        margin=round(fork.margin, 4),
        near_tie=fork.near_tie,
        ended=fork.ended,
        shared=None if private else fork.shared,
        choices={"a": choice(fork.a), pair.b.side: choice(fork.b)},
    )
