"""Turns what a person does on the screen into plans: a prompt, a follow-up, a repeat, a longer context."""

from collections.abc import Mapping
from dataclasses import replace

from backends.analysis.duel import Duel
from backends.analysis.prompts.conversation import Conversation
from backends.analysis.prompts.lost_text import largest_fix
from backends.duel.plan import Plan
from backends.model.events import Mode
from backends.model.requests import SIDES, Prompt, Settings, Side
from backends.prompts.builtin import CHAT_PROMPT
from backends.prompts.text import compose
from backends.prompts.workloads import Workload, find_workload


class Planner:
    def __init__(self, usual: Plan, system: str | None) -> None:
        """`usual` is the plan for a typed prompt, less its messages."""
        self.conversation = Conversation()
        self.conversing = False
        self.last: Plan | None = None
        self._usual = usual
        self.system = system

    @property
    def mode(self) -> Mode:
        return self._usual.mode

    @property
    def one_at_a_time(self) -> bool:
        return self._usual.one_at_a_time

    @property
    def next_turn(self) -> int | None:
        return self.conversation.turn + 1 if self.conversing else None

    @property
    def rounds(self) -> int | None:
        return self._usual.rounds

    @property
    def overrides(self) -> Mapping[Side, Settings]:
        return self._usual.overrides

    def set_up(self, rounds: int | None, system: str | None) -> None:
        """For new sides, whose settings replace any that were widened. The conversation goes on."""
        warmup = self._usual.warmup
        if rounds != self.rounds:
            # Rounds that are to bring a verdict need a warm-up.
            warmup = 0 if rounds == 1 else 1
        last, had_system = self.last, self.system is not None
        self._usual = replace(self._usual, rounds=rounds, warmup=warmup, overrides={}, noise=False)
        if system != self.system:
            self.conversation.change_system(system)
        self.system, self.last = system, None

        def without_old_system(prompt: Prompt) -> Prompt:
            return prompt.with_messages(prompt.messages[1:] if had_system else prompt.messages)

        if last and last.workload:
            prompts = tuple(compose(without_old_system(prompt), "", system) for prompt in last.workload.prompts)
            self.last = self._running(replace(last.workload, prompts=prompts, system=system))
        elif last and last.turn == 1:
            self.last = self.fresh(without_old_system(last.prompt), "")
        elif last:
            self.last = last

    def workload(self, name: str, raw: bool) -> Plan:
        return self._running(find_workload(name, self.system, raw))

    def _running(self, workload: Workload) -> Plan:
        rounds = self.rounds
        if workload.replays:
            rounds = len(workload.prompts)
        elif rounds == 1 or workload.soaks:
            rounds = None
        return replace(self._usual, rounds=rounds, warmup=1, workload=workload)

    def switch_mode(self) -> None:
        self._usual = replace(self._usual, mode="parallel" if self.mode == "alternating" else "alternating")

    def forget(self) -> None:
        self.conversation = Conversation()
        if self.last and self.last.turn > 1:
            self.last = None

    def fresh(self, from_file: Prompt, typed: str) -> Plan:
        return replace(self._usual, prompt=compose(from_file, typed, self.system))

    def next(self, from_file: Prompt, typed: str) -> Plan:
        turn = self.next_turn or 1
        if turn == 1:
            return self.fresh(from_file, typed)
        return self._follow_up(compose(from_file or self.conversation.extras, typed, None), turn)

    def _follow_up(self, prompt: Prompt, turn: int) -> Plan:
        """A follow-up is sent once and as it is, as a chat program would send it."""
        history, handovers = self.conversation.before(turn)
        once = replace(self._usual, rounds=1, warmup=0, cache="allow", resumed=self.conversation.interrupted)
        return replace(once, prompt=prompt, turn=turn, history=history, handovers=handovers)

    def repeat(self) -> Plan | None:
        if self.last is None:
            return None
        if self.last.turn > 1:
            return self._follow_up(self.last.prompt, self.last.turn)
        return replace(self.last, mode=self.mode, restart=(), overrides=self._usual.overrides)

    def present(self) -> Plan:
        """What a new launch could run again: the last duel, unless that continued a conversation."""
        plan = self.repeat()
        return plan if plan and plan.turn == 1 else self._usual

    def restarted(self, side: Side) -> Plan:
        """The last duel again, with a warm-up, so that the restart's model load is not in its figures."""
        plan = self.repeat() or self.fresh(Prompt(), CHAT_PROMPT)
        return replace(plan, restart=(side,), warmup=max(1, plan.warmup))

    def noise(self) -> Plan:
        """A against itself, for as many rounds as a verdict takes."""
        last = self.last if self.last and self.last.turn == 1 else self.fresh(Prompt(), CHAT_PROMPT)
        return replace(
            last, mode="alternating", rounds=None, warmup=1, noise=True, restart=(), overrides=self._usual.overrides
        )

    @property
    def usual(self) -> Plan:
        """The screen's settings, with no prompt."""
        return self._usual

    def fitted(self, duel: Duel) -> Plan | None:
        """The last workload at a length that fits every side's context length."""
        tokens = duel.fitting_length
        if not (tokens and self.last and self.last.workload):
            return None
        reply = {"max_tokens": duel.fitting_reply} if duel.fitting_reply else {}
        overrides = {side: self.last.overrides.get(side, {}) | reply for side in SIDES}
        return replace(self.last, workload=replace(self.last.workload, tokens=tokens), overrides=overrides)

    def enlarge_context(self, duel: Duel) -> None:
        """Raises the context length of each side that ran out of room, for all later prompts."""
        overrides = dict(self._usual.overrides)
        for side, settings in larger_contexts(duel).items():
            overrides[side] = overrides.get(side, {}) | settings
        self._usual = replace(self._usual, overrides=overrides)


def larger_contexts(duel: Duel) -> dict[Side, Settings]:
    """The settings that give more room, for each side that ran out and whose context length a request can set."""
    fixes = {side: largest_fix(duel.measured(side)) for side in duel.sides}
    return {side: fix.settings for side, fix in fixes.items() if fix and fix.settings}
