"""The prompts of a depth curve: one diary, of which each depth has more, with another task after it in each round."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from msgspec.structs import replace

from backends.model.requests import Prompt
from backends.prompts.builtin import RAW_ENDING, filler
from backends.prompts.text import compose
from backends.prompts.workloads import NEEDLE_CODE

Count = Callable[[Prompt], Awaitable[int]]

_OPENING = f"Here is a village diary.\n\nImportant: the secret code is {NEEDLE_CODE}.\n\n"
_QUESTION = "Question: What is the secret code? Answer in one short sentence."
_RAW_ANSWER = "\n\nAnswer: The secret code is"
_HEROES = ("sailor", "shepherd", "doctor", "child", "traveller", "musician", "fisherman")
_EVENTS = ("a storm", "a wedding", "a long winter", "a festival", "a flood", "a harvest", "a fire", "a journey")
_SAMPLE_SENTENCES = 100


@dataclass(frozen=True)
class Diary:
    system: str | None
    raw: bool

    def task(self, sentences: int, number: int) -> Prompt:
        """Tasks differ by `number`, or a server that drafts from its earlier replies would know the next one."""
        hero, event = _HEROES[number % len(_HEROES)], _EVENTS[number % len(_EVENTS)]
        # What differs comes last, so that a round has only a few tokens to read.
        task = f"Now write a long story of at least 500 words about a {hero} and {event}."
        return self._prompt(sentences, task + RAW_ENDING if self.raw else task)

    def question(self, sentences: int) -> Prompt:
        """Asks for the code that stands at the diary's start."""
        prompt = self._prompt(sentences, _QUESTION + _RAW_ANSWER if self.raw else _QUESTION)
        return replace(prompt, expect=NEEDLE_CODE)

    async def sentences_for(self, depth: int, count: Count) -> int:
        """How many sentences bring a task to this many tokens, template included."""
        bare = await count(self.task(0, 0))
        if depth <= bare:
            return 0
        sentences = _SAMPLE_SENTENCES
        # The second pass corrects the sample's error.
        for _ in range(2):
            added = max(1, await count(self.task(sentences, 0)) - bare)
            sentences = max(1, round(sentences * (depth - bare) / added))
        return sentences

    def _prompt(self, sentences: int, ending: str) -> Prompt:
        entries = " ".join(filler(sentences))
        return compose(Prompt(), f"{_OPENING}{entries}\n\n{ending}", self.system)
