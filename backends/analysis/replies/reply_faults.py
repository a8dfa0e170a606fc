"""Checks of replies that need no logprobs: what is wrong with each, and whether a side has more of it than A."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from msgspec import Struct

from backends.analysis.replies import agreement, tool_calls
from backends.analysis.replies.tool_calls import Flaw
from backends.analysis.run import Run
from backends.model.reasons import Worded
from backends.model.requests import Prompt
from backends.protocols.json_fields import at

_CHANCE = 0.01
_FEWEST_FOR_ALL = 3
_AROUND, _QUOTED = 30, 80
_LOOP_TAIL, _SHORTEST_LOOP, _MANY = 1000, 16, 6
_REPEATS = re.compile(r"(.{1,300}?)\1{2,}", re.DOTALL)
_WORDS_LOOP, _SIGNS_LOOP = (0.5, 120), (0.9, 400)
"""The share of the reply, or else the characters, that a loop covers. Rules and rows of zeros repeat by right."""
_TRAIL = "[\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"
"""How the later bytes of a UTF-8 character look when read as Latin-1 or Windows-1252."""
_BROKEN = re.compile(
    rf"\ufffd|Ã[\xa1-\xba\xbc-\xbf]|â€|ðŸ|(?:[Â-ß]{_TRAIL}|[à-ï]{_TRAIL}{{2}}){{2}}|(?<=[a-z])[Ġ▁][a-z]"
)
_SPECIAL = re.compile(
    r"<[|｜][\w▁.:-]{1,40}[|｜]>|<(?:start_of_turn|end_of_turn|bos|eos|unk|pad|unused\d+|0x[0-9A-F]{2})>"
    r"|\[/?INST\]|<</?SYS>>|</s>"
)


class Check(Worded):
    EMPTY = "empty", "empty"
    LOOP = "loop", "looping"
    BROKEN_CHARACTERS = "broken_characters", "with broken characters"
    SPECIAL_TOKEN = "special_token", "with a special token"
    BAD_TOOL_CALL = "bad_tool_call", "with an invalid tool call"
    BAD_JSON = "bad_json", "with invalid JSON"
    WRONG_ANSWER = "wrong_answer", "without the expected text"
    """A finished reply that lacks its prompt's `expect`."""


class Faults(Struct, frozen=True):
    """The replies of one side that failed one check."""

    check: Check
    count: int
    own: int
    """How many of them are to a prompt that A answered without this fault. 0 for A itself."""
    example: Run
    """One of the replies that `own` counts, or else any."""
    quote: str
    """Text from the example, so not for a private report. Empty for an empty reply."""


class Expected(Struct, frozen=True):
    """Replies to the prompts that have an `expect`."""

    passed: int
    failed: int
    unfinished: int
    """Truncated, or all reasoning, before the text came: neither right nor wrong."""

    @property
    def rate(self) -> float | None:
        judged = self.passed + self.failed
        return self.passed / judged if judged else None


class Checked(Struct, frozen=True):
    replies: int
    faults: tuple[Faults, ...]
    """Only the checks that some reply failed."""
    expected: Expected | None
    worse_than_a: bool
    """Whether its faults go clearly beyond A's, on the prompts that both answered."""


def check_replies(runs: Iterable[Run], runs_of_a: Iterable[Run] = ()) -> Checked:
    """Checks one side's replies; for A itself, leave out `runs_of_a`. A failed request is no reply."""
    found = [(run, faults_of(run)) for run in runs if _replied(run)]
    ours = _by_prompt(found)
    of_a = _by_prompt((run, faults_of(run)) for run in runs_of_a if _replied(run))
    tallies = []
    for check in Check:
        failed = [(run, faults[check]) for run, faults in found if check in faults]
        if failed:
            own = [(run, quote) for run, quote in failed if run.prompt in of_a and check not in of_a[run.prompt]]
            example, quote = own[0] if own else failed[0]
            tallies.append(Faults(check, len(failed), len(own), example, quote))
    pairs = [(ours[prompt], of_a[prompt]) for prompt in ours if prompt in of_a]
    return Checked(len(found), tuple(tallies), expected(run for run, _ in found), _clearly_worse(pairs))


def expected(runs: Iterable[Run]) -> Expected | None:
    """How many replies have their expected text. None where no prompt that was answered has an `expect`."""
    results = [meets_expect(run) for run in runs if run.prompt.expect and _replied(run)]
    return Expected(results.count(True), results.count(False), results.count(None)) if results else None


def meets_expect(run: Run) -> bool | None:
    """Whether the answer or a tool call has the expected text. None where that cannot be told."""
    if not (run.prompt.expect and _replied(run)):
        return None
    answer = tool_calls.with_calls(run.text, [*run.calls, *map(tool_calls.normalised, run.calls)])
    if unicodedata.normalize("NFC", run.prompt.expect) in unicodedata.normalize("NFC", answer):
        return True
    only_reasoning = run.reasoning.strip() and not answer.strip()
    return None if _truncated(run) or only_reasoning else False


def faults_of(run: Run) -> dict[Check, str]:
    """Each check that a finished run fails, with the text that shows it."""
    return {check: quote for check, rule in _RULES.items() if (quote := rule(run)) is not None}


def _replied(run: Run) -> bool:
    return run.ended is not None and (run.ok or (run.ended.status == "empty" and not run.unread))


def _truncated(run: Run) -> bool:
    return run.runaway or (run.ended is not None and run.ended.stop_reason == "length")


def _by_prompt(found: Iterable[tuple[Run, dict[Check, str]]]) -> dict[Prompt, set[Check]]:
    """The checks that failed for each prompt. A greedy reply repeats, so a prompt sent again is no further evidence."""
    checks: dict[Prompt, set[Check]] = {}
    for run, faults in found:
        checks.setdefault(run.prompt, set()).update(faults)
    return checks


def _clearly_worse(pairs: list[tuple[set[Check], set[Check]]]) -> bool:
    """Whether a side fails more checks than A, given the two's failed checks for each prompt.

    It is a sign test, as a harmless change gives a weak model other faults. With few prompts, all must be worse.
    """
    worse = sum(1 for ours, of_a in pairs if ours - of_a)
    better = sum(1 for ours, of_a in pairs if of_a - ours)
    if worse <= better:
        return False
    if worse == len(pairs) >= _FEWEST_FOR_ALL and not better:
        return True
    tosses = worse + better
    ways = sum(math.comb(tosses, k) for k in range(better + 1))
    chance: float = ways / 2**tosses
    return chance <= _CHANCE


def _empty(run: Run) -> str | None:
    """An empty quote for an empty reply, unless the server may have held back a tool call or hidden reasoning."""
    held_back = _truncated(run) and (run.tools or run.usage.reasoning_tokens)
    return None if held_back or agreement.whole(run).strip() else ""


@lru_cache(2**12)
def _repeats(text: str) -> tuple[re.Match[str], ...]:
    """The passages that repeat. They are cached: the search is slow, and the screen asks again after each reply."""
    return tuple(_REPEATS.finditer(text))


def _loop(run: Run) -> str | None:
    """A quote of a loop, also in a reply that is too short for `agreement.loops` or that breaks out again."""
    text = agreement.whole(run)
    for found in _repeats(text[-_LOOP_TAIL:] if text.strip() else ""):
        unit, length = found[1], len(found[0])
        words = any(map(str.isalpha, unit))
        share, chars = _WORDS_LOOP if words else _SIGNS_LOOP
        if length < max(_SHORTEST_LOOP, min(share * len(text), chars)):
            continue
        decimals = unit.isdigit() and re.search(r"\d[.,]\d*\Z", found.string[: found.start()])
        asked_for = len(unit.strip()) > 1 and unit * 3 in run.prompt.text
        # One that ended by itself may be a refrain, or a word that it was told to repeat.
        stuck = _truncated(run) or (words and length >= len(unit) * _MANY and unit.strip() not in run.prompt.text)
        if stuck and not (decimals or asked_for):
            return found[0][:_QUOTED]
    return None


def _broken_characters(run: Run) -> str | None:
    """The text around a broken character, unless the prompt has one too."""
    text = agreement.whole(run)
    if _truncated(run):
        # The token limit can fall inside the last character.
        text = re.sub(r"\ufffd{1,3}\Z", "", text)
    found = _BROKEN.search(text)
    if found is None or _BROKEN.search(run.prompt.text):
        return None
    return _around(found)


def _special_token(run: Run) -> str | None:
    """The text around a special token. One in code is only being talked about, and `</s>` can close an HTML tag."""
    prose = tool_calls.without_code(run.text)
    for found in _SPECIAL.finditer(prose):
        if found[0] not in run.prompt.text and not (found[0] == "</s>" and "<s>" in prose[: found.start()]):
            return _around(found)
    return None


def _bad_tool_call(run: Run) -> str | None:
    faults = (fault for fault in run.call_faults if fault.flaw not in (Flaw.TRUNCATED, Flaw.UNCHECKED))
    return next((f"{fault.name} {fault.quote}".strip()[: 2 * _QUOTED] for fault in faults), None)


def _bad_json(run: Run) -> str | None:
    text = run.text.strip()
    schema = _schema(run)
    if schema is None or run.calls or not text:
        return None
    try:
        json.loads(text, parse_constant=int)
    except (ValueError, RecursionError):
        return None if _truncated(run) and text[0] in '{["' else text[:_QUOTED]
    fault = tool_calls.against_schema("", text, json.dumps(schema)) if schema else None
    return fault.quote[-2 * _QUOTED :] if fault and fault.flaw is Flaw.BREAKS_SCHEMA else None


def _schema(run: Run) -> dict[str, Any] | None:
    """The schema that the reply must follow: empty for any JSON, and None where no JSON was asked for."""
    # One that is given as a setting has the shape of the side's own API.
    given = run.settings.get("response_format")
    own = run.settings.get("format") or run.settings.get("json_schema")
    for schema in (at(given, "json_schema", "schema"), at(given, "schema"), own, run.prompt.response_format):
        if isinstance(schema, dict):
            return schema
    return {} if own == "json" or at(given, "type") == "json_object" else None


def _wrong_answer(run: Run) -> str | None:
    return agreement.whole(run)[-_QUOTED:] if meets_expect(run) is False else None


def _around(found: re.Match[str]) -> str:
    return found.string[max(0, found.start() - _AROUND) : found.end() + _AROUND]


_RULES: dict[Check, Callable[[Run], str | None]] = {
    Check.EMPTY: _empty,
    Check.LOOP: _loop,
    Check.BROKEN_CHARACTERS: _broken_characters,
    Check.SPECIAL_TOKEN: _special_token,
    Check.BAD_TOOL_CALL: _bad_tool_call,
    Check.BAD_JSON: _bad_json,
    Check.WRONG_ANSWER: _wrong_answer,
}
