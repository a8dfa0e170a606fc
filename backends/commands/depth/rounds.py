"""The requests at one depth. Nothing comes between them that could push the context out of a server's cache."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

from backends.analysis.duel import Duel
from backends.analysis.speed.figures import DECODE
from backends.analysis.speed.verdicts import verdict
from backends.commands.depth.diary import Diary
from backends.commands.depth.part import DepthDuel, at_depth
from backends.commands.depth.reuse import reuse
from backends.duel.cooling import Cooling
from backends.duel.plan import WARMUP_TOKENS, Plan
from backends.duel.rounds import RoundScheduler, round_order
from backends.duel.runner import Request, Runner
from backends.duel.server_session import ServerSession
from backends.model.errors import Failure
from backends.model.events import Emit, Noticed, WorkloadTooLong, now
from backends.model.requests import Prompt, Side, Timeouts, marked
from backends.tokens.parts import certain_text
from backends.tokens.prompt_tokenizer import bounds

ANSWER_TOKENS = 48
FEWEST_ROUNDS, MOST_ROUNDS = 3, 12
"""More rounds would not help, as what is left of the interval by then is the luck of the servers' one start."""
_ROUNDS_FOR_A_GAP = 8
"""Fewer can show a winner, but with an interval too wide to hold against another depth's."""


@dataclass
class Filling:
    """What one curve keeps from depth to depth."""

    diary: Diary
    depths: Sequence[int]
    sentences: dict[int, int] = field(default_factory=dict)
    """The diary's length at each depth."""
    markers: dict[Side, str] = field(default_factory=dict)
    """One for the whole curve, so that nothing of an earlier command or curve is in the cache."""
    cooling: Cooling | None = None
    """The same at every depth, or heat that builds up would pass for the cost of depth."""
    in_turns: bool = False
    """The sides cannot keep their contexts at once, so each has all its rounds at a depth before the next."""


class DepthRounds(RoundScheduler):
    def __init__(
        self,
        filling: Filling,
        plan: Plan,
        sessions: list[ServerSession],
        runner: Runner,
        duel: Duel,
        emit: Emit,
        timeouts: Timeouts,
    ) -> None:
        super().__init__(plan, sessions, runner, duel, emit, timeouts)
        self._filling = filling
        self._part: DepthDuel = at_depth(duel)
        self._place = len(self._part.shallower)

    async def play(self, skip_cooling: asyncio.Event) -> None:
        filling = self._filling
        if filling.cooling is None:
            await self._begin_curve()
            filling.cooling = Cooling(self._plan, self._duel, self._emit, skip_cooling)
        filling.cooling.go_on_in(self._duel)
        # In turns, the side that was last at the depth before still has its context, and so goes first.
        order = [self._sessions[place] for place in round_order(len(self._sessions), self._place + 1)]
        await self._decide_on_turns()
        if not filling.in_turns:
            await self._play_one(self._going(order), 1)
            # A server may unload one model for another, or after waiting through the other side's prefill.
            await self._decide_on_turns()
        if filling.in_turns:
            for session in reversed(order) if self._part.rounds_of() else order:
                await self._finish([session])
        else:
            await self._finish(self._sessions)

    async def _begin_curve(self) -> None:
        self._check_routes()
        await self._warm_up_all()
        filling = self._filling
        markers = self._markers.fresh()
        filling.markers = {session.side: marker for session, marker in zip(self._sessions, markers, strict=True)}

        async def count(prompt: Prompt) -> int:
            for session in self._sessions:
                if session.server:
                    return (await session.counter(session.server).estimate(marked(prompt, markers[0]))).tokens
            return bounds(certain_text(prompt)).guess

        for depth in filling.depths:
            filling.sentences[depth] = await filling.diary.sentences_for(depth, count)
        deepest = self._part.point.deepest
        for session in self._going(self._sessions):
            context = self._duel.backends[session.side].context
            if context and deepest + max(0, session.target.settings["max_tokens"]) > context:
                self._emit(WorkloadTooLong(now(), session.side, "depth", deepest, context))

    async def _decide_on_turns(self) -> None:
        going = self._going(self._sessions)
        if self._filling.in_turns or len(going) < 2:
            return
        if obstacle := await self._obstacle_to_pairs(going):
            self._filling.in_turns = True
            cause, advice = obstacle
            seen = f"{cause}, so at each depth they ran one after the other, and read the context again."
            self._emit(Noticed(now(), Failure(seen, f"For a verdict, {advice}.")))

    async def _obstacle_to_pairs(self, going: list[ServerSession]) -> tuple[str, str] | None:
        """Why the sides cannot alternate on their cached contexts, and what would let them."""
        if self._plan.takes_turns:
            return "--one-at-a-time empties the sides' prompt caches", "leave it out, if the sides fit together"
        servers = [session.server for session in going if session.local_server and session.server]
        if any(one.cache_identity == other.cache_identity for one, other in combinations(servers, 2)):
            return "The sides share one prompt cache", "give each side a server of its own"
        for session in going:
            if session.local_server and self._duel.latest(session.side):
                await session.publish_state(session.local_server)
                if session.local_server.loaded is False:
                    return "The sides' models did not stay loaded together", "have their servers keep them loaded"
        return None

    def _going(self, sessions: Sequence[ServerSession]) -> list[ServerSession]:
        return [session for session in sessions if self._part.goes_on(session.side)]

    async def _finish(self, sessions: Sequence[ServerSession]) -> None:
        """The rounds of these sides, and then the question. Sides that run in turns have no round in common."""
        part = self._part
        for session in self._going(sessions):
            if self._filling.in_turns and part.rounds_of(session.side):
                await self._restore(session, part.point.depth)
        if any(not part.rounds_of(session.side) for session in self._going(sessions)):
            await self._play_one(self._going(sessions), self._next_round)
        start_t = now()
        while (going := self._going(sessions)) and not self._has_enough(going, now() - start_t):
            number = self._next_round
            order = round_order(len(going), number + self._place)
            await self._play_one([going[place] for place in order], number)
        question, number = self._filling.diary.question(self._sentences), self._next_round
        for session in self._going(sessions):
            await self._send_untimed(session, question, number, ANSWER_TOKENS)

    @property
    def _next_round(self) -> int:
        return 1 + max((run.started.round for run in self._part.answers()), default=0)

    @property
    def _sentences(self) -> int:
        return self._filling.sentences[self._part.point.depth]

    def _has_enough(self, going: list[ServerSession], elapsed_s: float) -> bool:
        part, sides = self._part, [session.side for session in going]
        rounds = min(len(part.rounds_of(side)) for side in sides)
        if self._plan.rounds is not None:
            return rounds >= self._plan.rounds
        if rounds >= MOST_ROUNDS or elapsed_s >= self._plan.time_limit_s:
            return True
        if any(reuse(part, side).reused is False for side in sides):
            # Each round costs a whole prefill.
            return rounds >= FEWEST_ROUNDS
        if min(len(part.measured(side)) for side in sides) < FEWEST_ROUNDS:
            return False
        judged = [verdict(part, DECODE, side) for side in sides if side != "a" and "a" in sides]
        has_a_size = rounds >= _ROUNDS_FOR_A_GAP
        return all(each.unfair or each.outcome == "same" or (each.has_winner and has_a_size) for each in judged)

    async def _play_one(self, sessions: list[ServerSession], number: int) -> None:
        groups = [sessions] if self._plan.mode == "parallel" else [[session] for session in sessions]
        for group in groups:
            requests = []
            for session in group:
                if request := await self._ready_for_round(session, number):
                    requests.append((session, request))
            if requests:
                await self._run(requests)

    async def _ready_for_round(self, session: ServerSession, number: int) -> Request | None:
        """None if the side failed on the way."""
        part, played = self._part, len(self._part.rounds_of(session.side))
        prompt = self._filling.diary.task(self._sentences, self._place * MOST_ROUNDS + played)
        await session.reconnect_if_replaced(self._timeouts)
        await self._rewarm(session, prompt)
        if self._filling.cooling and not session.runs_elsewhere:
            await self._filling.cooling.wait(session.side, self._keep_awake)
        if part.shallower and not played:
            await self._restore(session, part.shallower[-1].point.depth)
        if part.stop_of(session.side):
            return None
        # A test of the token counter can push out only the little that an empty diary has.
        keeps_cache = self._sentences > 0
        return Request(prompt, "measured", number, self._filling.markers[session.side], keeps_cache=keeps_cache)

    async def _restore(self, session: ServerSession, depth: int) -> None:
        """Puts the context of that depth back in the cache. That is quick, unless it has been pushed out."""
        if not session.runs_elsewhere:
            prompt = self._filling.diary.task(self._filling.sentences[depth], -1)
            await self._rewarm(session, prompt)
            await self._send_untimed(session, prompt, 0, WARMUP_TOKENS)

    async def _send_untimed(self, session: ServerSession, prompt: Prompt, number: int, max_tokens: int) -> None:
        marker = self._filling.markers[session.side]
        await self._run([(session, Request(prompt, "warmup", number, marker, {"max_tokens": max_tokens}, True))])
