"""What a duel is to do."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from backends.analysis.duel import Duel
from backends.engines.target import Target
from backends.model.errors import Failure
from backends.model.events import Cache, Mode
from backends.model.requests import Messages, Prompt, Settings, Side, user_prompt
from backends.model.step import Step
from backends.prompts.builtin import RAW_ENDING, TEST_TEXT
from backends.prompts.workloads import Workload

WARMUP_TOKENS = 16


@dataclass(frozen=True)
class Plan:
    prompt: Prompt = field(default_factory=Prompt)
    sides: Mapping[Side, Target] | None = None
    """Other sides than the last duel's. A server of llmduel's own that is not among them is stopped."""
    mode: Mode = "alternating"
    rounds: int | None = 1
    """How many rounds to run. None goes on until decode speed is decided."""
    enough: Callable[[Duel, int], bool] | None = None
    """Another rule for ending automatic rounds, which is given the duel so far and its number of rounds."""
    warmup: int = 0
    cache: Cache | None = None
    """Whether to defeat the prompt cache. None does, except for a lone round or an app's requests."""
    tolerance: float = 0.03
    time_limit_s: float = 300
    """How long automatic rounds may go on."""
    cool_to: float | Literal["auto", "off"] = "auto"
    workload: Workload | None = None
    """Takes the place of `prompt`."""
    noise: bool = False
    """Runs A against itself."""
    one_at_a_time: bool = False
    """Frees each side's memory before the next runs."""
    must_compare: bool = False
    """Adds untimed runs where the timed ones give no replies to the very same prompt."""
    gives_up: bool = False
    """Ends with the first round that has a failure, so that a server which cannot start is not started again."""
    needs_a: bool = False
    """Starts no other side if A does not start."""
    forgives: bool = False
    """The command has worked so far, so what would be wrong usage is a fault of the last side, which it varied."""
    untimed: bool = False
    at_once: int = 1
    step: Step | None = None
    """Why a command runs it."""
    restart: Side | None = None
    """A side whose own server is started anew first."""
    notices: tuple[Failure, ...] = ()
    """What the user should know about the prompt as it was read."""
    turn: int = 1
    history: Mapping[Side, Messages] = field(default_factory=dict)
    """What each side has heard and said in earlier turns."""
    overrides: Mapping[Side, Settings] = field(default_factory=dict)
    """Settings changed since llmduel started."""

    def prompt_for(self, side: Side, prompt: Prompt | None = None) -> Prompt:
        """The prompt with this side's earlier turns before it. By default, that is the plan's own prompt."""
        prompt = prompt or self.prompt
        return prompt.with_messages((*self.history.get(side, ()), *prompt.messages))

    @property
    def prompts(self) -> tuple[Prompt, ...]:
        return self.workload.prompts if self.workload else (self.prompt,)

    @property
    def shared_options(self) -> Settings:
        """The options that all its prompts have in common."""
        first, *rest = [prompt.options for prompt in self.prompts] or [{}]
        return {name: value for name, value in first.items() if all(each.get(name) == value for each in rest)}

    @property
    def cools_by_default(self) -> bool:
        soaks = self.workload is not None and self.workload.soaks
        return self.cool_to == "auto" and self.mode == "alternating" and self.rounds != 1 and not soaks

    @property
    def replays(self) -> bool:
        return self.workload is not None and self.workload.replays

    @property
    def is_one_of_several(self) -> bool:
        return self.step is not None and self.step.has_parts

    @property
    def busts_cache(self) -> bool:
        repeats = self.rounds != 1 or self.is_one_of_several
        return self.cache == "bust" or (self.cache is None and repeats and not self.replays)


def warmup_prompt(raw: bool) -> Prompt:
    """The prompt of a warm-up. It doubles as the token counter's test, which saves a probe."""
    return user_prompt(TEST_TEXT + RAW_ENDING if raw else TEST_TEXT)


def new_markers(count: int) -> list[str]:
    """Markers of which no two begin with the same digit.

    Six digits come to the same number of tokens each time, as letters would not. Models take this form, on a line of
    its own, for no part of the task. A number in square brackets they repeat.
    """
    firsts = secrets.SystemRandom().sample(range(1, 10), count)
    return [f"(ref {first}{secrets.randbelow(100_000):05})\n\n" for first in firsts]


def new_marker() -> str:
    return new_markers(1)[0]
