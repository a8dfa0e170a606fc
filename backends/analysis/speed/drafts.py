"""Speculative decoding that drafts from replies to earlier requests.

A table of n-grams that outlives a request has seen the whole reply by the second round. Its speed from then on says
nothing of a new prompt.
"""

from collections.abc import Iterable

from backends.analysis.run import Run
from backends.model.setup import SetupKey

_PHRASE_CHARS = 12
_MOST_PHRASES = 200
_LEAST_REPEATED = 0.1
"""The share of a reply that must stand in an earlier one."""
_LOOKUP_GAIN, _MODEL_GAIN = 0.05, 0.2
"""How much more of a reply must come from drafts than in the first. A draft model's luck varies with the text."""
_UNEXPLAINED = 0.25
_SAME_TEXT = 0.8


def drafts_repeated(run: Run, before: Iterable[Run]) -> bool:
    """Whether this run's accepted drafts came from earlier replies. `before` are earlier runs, oldest first."""
    share = _drafted_share(run)
    if not (share and run.backend):
        return False
    server = (run.backend.url, run.backend.model)
    earlier = [each for each in before if each.ok and each.backend and (each.backend.url, each.backend.model) == server]
    own, repeated = _sources(run, "\0".join(map(_reply, earlier)))
    method = str(run.setup.setup.get(SetupKey.SPECULATIVE_DECODING)) if run.setup else ""
    looks_up = "ngram" in method and "draft" not in method
    if looks_up and share > own + _UNEXPLAINED:
        # The request itself cannot have supplied them. They may date from before this duel.
        return True
    first = next((each for each in earlier if each.prompt == run.prompt and (looks_up or _same_task(run, each))), None)
    if first is None or repeated < _LEAST_REPEATED or share <= own:
        return False
    least_gain = _LOOKUP_GAIN if looks_up or not first.usage.draft_tokens else _MODEL_GAIN
    return first.drafts_repeated or share - _drafted_share(first) >= least_gain


def _same_task(run: Run, earlier: Run) -> bool:
    """A draft model does better with other settings or on other text, without remembering anything."""
    if earlier.settings != run.settings:
        return False
    return not earlier.usage.draft_tokens or sum(_sources(run, _reply(earlier))) >= _SAME_TEXT


def _drafted_share(run: Run) -> float:
    accepted, tokens = run.usage.accepted_draft_tokens, run.usage.output_tokens
    return min(1, accepted / tokens) if accepted and tokens else 0


def _reply(run: Run) -> str:
    return "".join(text for text, _ in run.transcript.since())


def _sources(run: Run, earlier_replies: str) -> tuple[float, float]:
    """The shares of the reply that stand earlier in its own request, and only in earlier replies."""
    reply, prompt = _reply(run), run.prompt.text
    starts = range(0, len(reply) - _PHRASE_CHARS, max(1, len(reply) // _MOST_PHRASES))
    own = repeated = 0
    for start in starts:
        phrase = reply[start : start + _PHRASE_CHARS]
        if phrase in prompt or reply.find(phrase) < start:
            own += 1
        elif phrase in earlier_replies:
            repeated += 1
    return (own / len(starts), repeated / len(starts)) if starts else (0, 0)
