"""What to send, round by round: a built-in workload, or a file of the user's own prompts."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from backends.model.errors import UsageError
from backends.model.requests import Prompt, user_prompt
from backends.prompts import builtin
from backends.prompts.mixed import mixed_prompts
from backends.prompts.text import UnreadableFileError, Warn, compose

SHORTEST_TOKENS, LONGEST_TOKENS = 64, 1_000_000
NEEDLE_CODE = "48213"
REPLAY = "recording"
"""The name of a workload that is a watched app's requests."""
_CHARS_PER_TOKEN = 4.5
_FITTING_PASSES = 4


@dataclass(frozen=True)
class Workload:
    """The prompts that a duel's rounds send in turn."""

    name: str
    prompts: tuple[Prompt, ...] = ()
    """Taken in turn. Empty for a prompt that is generated to `tokens`."""
    tokens: int | None = None
    max_tokens: int | None = None
    system: str | None = None
    ending: str = ""
    purpose: str = ""
    api: str | None = None
    """The one that its prompts were sent on, for each side that has it."""

    @property
    def replays(self) -> bool:
        return self.name == REPLAY

    @property
    def soaks(self) -> bool:
        return self.name == "soak"

    @property
    def answer(self) -> str | None:
        """What a reply must hold to show that the model read the prompt."""
        return NEEDLE_CODE if self.name == "needle" else None

    async def fitted_prompts(self, count: Callable[[Prompt], Awaitable[int]]) -> tuple[Prompt, ...]:
        """A generated prompt is brought to its length, template included, by `count`."""
        if self.tokens is None:
            return self.prompts
        chars = int(self.tokens * _CHARS_PER_TOKEN)
        for _ in range(_FITTING_PASSES):
            excess = await count(self._generated(chars)) - self.tokens
            bare = await count(self._generated(0))
            if not excess or excess + self.tokens <= bare:
                break
            chars = max(0, round(chars * (self.tokens - bare) / (excess + self.tokens - bare)))
        return (self._generated(chars),)

    def _generated(self, chars: int) -> Prompt:
        diary = builtin.diary(chars)
        text = builtin.needle_in(diary, 0.5, NEEDLE_CODE) if self.name == "needle" else builtin.summary_prompt(diary)
        return compose(Prompt(), text + self.ending, self.system)


def _asking(text: str) -> tuple[Prompt, ...]:
    return (user_prompt(text),)


BUILT_IN = {
    workload.name: workload
    for workload in (
        Workload(
            "chat",
            _asking(builtin.CHAT_PROMPT),
            max_tokens=300,
            purpose="How fast is it? A short prompt, for as many rounds as it takes",
        ),
        Workload("document", tokens=9500, max_tokens=500, purpose="And on a long prompt? A document of 9,500 tokens"),
        Workload(
            "needle", tokens=3000, max_tokens=48, purpose="Is all of it read? A code in the middle of 3,000 tokens"
        ),
        Workload(
            "mixed",
            mixed_prompts(),
            max_tokens=128,
            purpose="Do drafts help? Prose, code, an edit, JSON and arithmetic",
        ),
        Workload(
            "soak",
            _asking(builtin.SOAK_PROMPT),
            max_tokens=1024,
            purpose="Does it throttle? Long replies, with no rest, for minutes",
        ),
    )
}


def at_length(workload: Workload, tokens: int) -> Workload:
    if not SHORTEST_TOKENS <= tokens <= LONGEST_TOKENS:
        raise UsageError(
            f"A workload cannot be {tokens:,} tokens long.", f"Give {SHORTEST_TOKENS} to {LONGEST_TOKENS:,}."
        )
    return replace(workload, tokens=tokens)


def find_workload(given: str, system: str | None, raw: bool = False, warn: Warn = lambda _: None) -> Workload:
    """A name, a length in tokens, `NAME:LENGTH`, or a file."""
    if sized := re.fullmatch(r"(?:(document|needle):)?([0-9][0-9,_]{0,12})", given):
        workload = at_length(BUILT_IN[sized[1] or "document"], int(re.sub("[,_]", "", sized[2])))
    elif given in BUILT_IN:
        workload = BUILT_IN[given]
    else:
        from backends.prompts.files import read_prompt_list

        try:
            workload = Workload("file", read_prompt_list(given, warn, raw))
        except UnreadableFileError as error:
            advice = f"Give {', '.join(BUILT_IN)}, a length in tokens, a file, or a name from `llmduel history`."
            raise UsageError(error.message, advice) from None
    return adapted(workload, system, raw)


def adapted(workload: Workload, system: str | None, raw: bool) -> Workload:
    ending = builtin.RAW_ENDING if raw and workload.name in BUILT_IN else ""
    prompts = tuple(compose(prompt, ending.strip(), system) for prompt in workload.prompts)
    return replace(workload, prompts=prompts, system=system, ending=ending)
