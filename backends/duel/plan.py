"""What a duel is to do."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from backends.analysis.duel import Duel
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import DECODE, ENERGY, LOAD, PREFILL, TTFT
from backends.engines.target import Target
from backends.model.errors import Failure
from backends.model.events import Cache, Handover, Mode
from backends.model.requests import Messages, Prompt, Settings, Side, user_prompt
from backends.model.step import Step
from backends.prompts.builtin import RAW_ENDING, TEST_TEXT
from backends.prompts.workloads import Workload

WARMUP_TOKENS = 16
PREFILL_TOKENS = 512
"""The length of the prompt that llmduel brings for prefill and TTFT."""
ROUND_TOKENS = 64
"""A longer reply is hardly less noisy, so more rounds of this length reach a verdict sooner."""
_REPLY_TOKENS = {PREFILL: 16, TTFT: 16, LOAD: 16, DECODE: ROUND_TOKENS, ENERGY: 1024}
"""A longer reply would add nothing to the figure. Energy needs a few seconds of decoding."""


@dataclass(frozen=True)
class Plan:
    """What one duel sends, how often, and when it stops."""

    prompt: Prompt = field(default_factory=Prompt)
    sides: Mapping[Side, Target] | None = None
    """Other sides than the last duel's. A server of llmduel's own that is not among them is stopped."""
    mode: Mode = "alternating"
    rounds: int | None = 1
    """How many rounds to run. None goes on until there is a verdict."""
    on: tuple[JudgedFigure, ...] = (DECODE,)
    """The figures that the duel is about."""
    sized_for: tuple[JudgedFigure, ...] = ()
    """The figures that the replies' length is to suit, where a command has since narrowed `on` to one of them."""
    short_rounds: bool = False
    """The prompt is llmduel's own, and the rounds are only to bring a verdict on decode speed."""
    insists: bool = False
    """A figure that cannot be measured is wrong usage."""
    shared_by: int = 1
    """How many duels of the command share the 5% chance of a false winner."""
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
    drops_failing: bool = False
    """A side that has failed twice running sits out the remaining rounds, as it always does in automatic rounds."""
    needs_a: bool = False
    """Starts no other side if A does not start."""
    forgives: bool = False
    """The command has worked so far, so what would be wrong usage is a fault of the last side, which it varied."""
    one_start: bool = False
    """The work lives in the servers' caches, so they are not started anew between rounds."""
    sitting_out: tuple[Side, ...] = ()
    """The sides that keep their letters and have no runs, and so are neither started nor asked."""
    untimed: bool = False
    at_once: int = 1
    step: Step | None = None
    """Why a command runs it."""
    restart: tuple[Side, ...] = ()
    """The sides whose own servers are started anew first."""
    notices: tuple[Failure, ...] = ()
    """What the user should know about the prompt as it was read."""
    turn: int = 1
    history: Mapping[Side, Messages] = field(default_factory=dict)
    """What each side has heard and said in earlier turns."""
    handovers: Mapping[Side, Handover] = field(default_factory=dict)
    resumed: bool = False
    """Another set-up or another duel has come since the turn before."""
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
    def reloads(self) -> bool:
        """Whether each run has a load of its own, with no other side loaded."""
        return LOAD in self.on and (self.rounds != 1 or self.is_one_of_several) and not self.untimed

    @property
    def takes_turns(self) -> bool:
        """Whether each side's memory is freed before the next runs."""
        return self.one_at_a_time or self.reloads

    @property
    def restarts(self) -> bool:
        """Whether llmduel may restart its servers between rounds. A soak needs their heat, and a replay their cache."""
        one_sitting = self.workload is not None and (self.workload.soaks or self.workload.replays)
        can_decide = self.at_once == 1 and not self.untimed and (self.rounds is None or self.rounds >= 4)
        return self.reloads or (can_decide and not (one_sitting or self.one_start))

    @property
    def max_tokens(self) -> int | None:
        """The longest reply, unless the user gives one. None leaves it to the prompt's file, or the default."""
        usual = self.workload.max_tokens if self.workload else None
        has_its_own = any("max_tokens" in prompt.options for prompt in self.prompts)
        is_fixed = self.workload is not None and self.workload.name not in ("chat", "document", "file")
        figures = self.sized_for or self.on
        if self.short_rounds:
            return ROUND_TOKENS
        if self.rounds == 1 or figures == (DECODE,) or has_its_own or is_fixed:
            return usual
        suited = [_REPLY_TOKENS[figure] for figure in figures if figure in _REPLY_TOKENS]
        return max(suited) if len(suited) == len(figures) or ENERGY in figures else usual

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
