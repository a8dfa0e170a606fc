"""The order of one duel: warm-ups, then rounds, with another side in the lead each time."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Sequence

from backends.analysis.duel import Duel
from backends.analysis.findings.setup import advice_on_ignored
from backends.analysis.replies.agreement import comparable
from backends.analysis.speed.pairing import failing_sides
from backends.duel.cooling import Cooling
from backends.duel.markers import Markers
from backends.duel.measurable import refuse_unmeasurable
from backends.duel.plan import WARMUP_TOKENS, Plan, new_marker, warmup_prompt
from backends.duel.runner import Request, Runner
from backends.duel.server_session import ServerSession
from backends.duel.stopping import Move, next_move
from backends.model.errors import BackendError, UsageError
from backends.model.events import Emit, Restarted, VerdictOutOfReach, WorkloadTooLong, now
from backends.model.requests import Prompt, Settings, Side, Timeouts, marked, user_prompt
from backends.prompts.workloads import SHORTEST_TOKENS, Workload
from backends.tokens.parts import certain_text
from backends.tokens.prompt_tokenizer import bounds

_HEADROOM_TOKENS = 64
"""Room that is left for a marker, and for another side's template."""


class RoundScheduler:
    def __init__(
        self, plan: Plan, sessions: list[ServerSession], runner: Runner, duel: Duel, emit: Emit, timeouts: Timeouts
    ) -> None:
        self._plan = plan
        self._sessions = sessions
        self._runner = runner
        self._duel = duel
        self._emit = emit
        self._timeouts = timeouts
        self._warmup = warmup_prompt(sessions[0].target.raw)
        self._markers = Markers(plan, sessions, duel, emit)
        self._have_run: list[ServerSession] = []
        """The sides that have run, each once, the latest last."""
        self._did_not_start: set[ServerSession] = set()
        """The sides whose next run is to report a failed start, which another try could hide."""

    async def play(self, skip_cooling: asyncio.Event) -> None:
        plan = self._plan
        self._check_routes()
        for session in self._sessions:
            session.use_options(plan.prompts[0].options if plan.prompts else {})
        if plan.reloads:
            # The warm-up then has each side's first load, and every round a later one.
            await self._release(self._sessions)
        await self._warm_up_all()
        if self._gave_up:
            return
        refuse_unmeasurable(plan, self._duel)
        prompts = await self._prepare(plan.workload) if plan.workload else (plan.prompt,)
        if plan.reloads:
            await self._release(self._sessions)
        rounds = await self._play_rounds(prompts, Cooling(plan, self._duel, self._emit, skip_cooling))
        wants_replies = plan.must_compare and plan.at_once == 1 and not self._gave_up
        if wants_replies and not all(comparable(self._duel, side) for side in self._duel.candidates):
            await self._compare(prompts[:rounds], rounds + 1)

    async def _play_rounds(self, prompts: Sequence[Prompt], cooling: Cooling) -> int:
        """Gives the number of rounds that were played."""
        plan, start_t = self._plan, now()
        number, move = 0, Move.ROUND
        while move in (Move.ROUND, Move.RESTART):
            prompt = prompts[number % len(prompts)]
            number += 1
            if move is Move.RESTART:
                await self._restart()
            drops_failing = plan.rounds is None or plan.drops_failing
            given_up = failing_sides(self._duel) if drops_failing and number > 1 else set()
            await self._play_round(number, prompt, given_up, cooling)
            if self._markers.spoiled(prompt, number):
                await self._play_round(number, prompt, given_up, cooling)
            if number == 1:
                refuse_unmeasurable(plan, self._duel)
            move = Move.STOP if self._gave_up else next_move(plan, self._duel, number, now() - start_t)
        if move is Move.GIVE_UP:
            self._emit(VerdictOutOfReach(now()))
        return number

    async def _warm_up_all(self) -> None:
        for _ in range(self._plan.warmup):
            if self._gave_up:
                return
            for session, marker in zip(self._sessions, self._markers.fresh(), strict=True):
                await self._warm_up(session, marker)

    async def _warm_up(self, session: ServerSession, marker: str) -> None:
        await self._make_room(session)
        # A server that comes back may turn out to forward its model.
        await self._reconnect(session)
        if not session.runs_elsewhere:
            self._note_run(session)
            await self._runner.run(
                [(session, Request(self._warmup, "warmup", 0, marker, {"max_tokens": WARMUP_TOKENS}))]
            )

    async def _restart(self) -> None:
        """Stops llmduel's own servers, and starts them one at a time.

        They take turns to start first, as the first has the pick of the memory. Under `--on load`, a server that was
        already running unloads its model too.
        """
        self._emit(Restarted(now()))
        given_up = failing_sides(self._duel)
        in_order = [self._sessions[place] for place in round_order(len(self._sessions), self._duel.starts)]
        sessions = [each for each in in_order if each.target.managed or self._plan.reloads]
        await self._release(sessions)
        if self._plan.takes_turns:
            return
        for session in sessions:
            if session.side not in given_up:
                await self._runner.until_quiet()
                await self._start(session)
                await self._load(session)

    async def _release(self, sessions: Sequence[ServerSession]) -> None:
        for session in sessions:
            await session.release()
        if self._plan.takes_turns:
            # Each is brought back just before its run.
            self._have_run = []

    async def _start(self, session: ServerSession) -> None:
        await session.connect(self._timeouts)
        if session.server is None:
            self._did_not_start.add(session)
        else:
            self._did_not_start.discard(session)

    async def _load(self, session: ServerSession) -> None:
        if session.local_server and session.is_cold:
            # The load is timed to this probe's first token, and a long prefill must not pass for a slow load.
            await self._runner.probe(session, user_prompt("Hello"))
        if session.local_server:
            await self._runner.probe(session, marked(self._warmup, new_marker()), WARMUP_TOKENS)
        self._note_run(session)

    async def _play_round(self, number: int, prompt: Prompt, given_up: set[Side], cooling: Cooling) -> None:
        plan = self._plan
        rows = await self._markers.for_round(prompt)
        keeps_cache = plan.replays and not plan.busts_cache
        places = round_order(len(self._sessions), number)
        places = [place for place in places if self._sessions[place].side not in given_up]
        groups = [places] if plan.mode == "parallel" else [[place] for place in places]
        for group in groups:
            requests = []
            for place in group:
                session = self._sessions[place]
                if not self._just_connected:
                    await session.reconnect_if_replaced(self._timeouts)
                await self._rewarm(session, prompt)
                overrides: Settings = {}
                has_marker = bool(rows[0][place])
                if plan.busts_cache and not has_marker:
                    overrides = await self._evict(session)
                if not session.runs_elsewhere:
                    await cooling.wait(session.side, self._keep_awake)
                sent = plan.prompt_for(session.side, prompt)
                requests += [
                    (session, Request(sent, "measured", number, row[place], overrides, keeps_cache)) for row in rows
                ]
            await self._run(requests)

    async def _evict(self, session: ServerSession) -> Settings:
        """Defeats the cache for a prompt that has no room for a marker. Gives the settings that its request needs."""
        if (server := session.local_server) is None:
            return {}
        overrides = server.uncached()
        if not overrides and server.loaded is not False:
            await self._runner.probe(session, marked(self._warmup, new_marker()))
        return overrides

    @property
    def _gave_up(self) -> bool:
        return self._plan.gives_up and any(run.failed for run in self._duel.runs)

    async def _compare(self, prompts: Sequence[Prompt], first_round: int) -> None:
        """Sends each prompt as it is. Every side finds it in the cache, as reuse changes the arithmetic."""
        if any(run.failed for run in self._duel.measured()):
            return
        for number, prompt in enumerate(prompts, first_round):
            for session in self._sessions:
                await self._rewarm(session, prompt)
                request = Request(self._plan.prompt_for(session.side, prompt), "warmup", number)
                if session.local_server:
                    await self._runner.probe(session, request.prompt)
                await self._run([(session, request)])

    def _check_routes(self) -> None:
        """Raises UsageError for what a server or its route cannot do, before anything is sent."""
        plan = self._plan
        backends = [session.server.describe() for session in self._sessions if session.server]
        for varied in plan.step.varied if plan.step else ():
            if sum(varied in backend.ignored for backend in backends) < len(self._sessions):
                continue
            nobody = {1: "The server does not read", 2: "Neither side reads"}.get(len(self._sessions), "No side reads")
            raise UsageError(
                f"{nobody} {varied} on this route, so every point would measure the same.",
                advice_on_ignored(backends[0], "a", varied),
            )
        for session in self._sessions:
            unloads = plan.reloads or (plan.one_at_a_time and len(self._sessions) > 1)
            if unloads and session.server and not session.target.managed:
                session.server.require_unloading("--on load" if plan.reloads else "--one-at-a-time")
            prompts = plan.workload.prompts if plan.workload else (plan.prompt_for(session.side),)
            if session.server:
                for prompt in prompts:
                    session.server.body(prompt)

    async def _run(self, group: list[tuple[ServerSession, Request]]) -> None:
        for session in dict.fromkeys(session for session, _ in group):
            await self._reconnect(session)
            self._note_run(session)
        takes_no_rest = self._plan.workload is not None and self._plan.workload.soaks
        from_quiet = len(self._sessions) > 1 and not (takes_no_rest or self._just_connected)
        await self._runner.run(group, from_quiet)

    @property
    def _just_connected(self) -> bool:
        """No reply or start has yet made a server's threads spin, or taken long enough for one to be replaced."""
        return not self._runner.has_sent and not any(session.target.managed for session in self._sessions)

    async def _reconnect(self, session: ServerSession) -> None:
        """Connects again after a failed run, as the server may have been restarted since."""
        if session in self._did_not_start:
            self._did_not_start.remove(session)
        elif session.server is None and self._duel.latest(session.side):
            await session.connect(self._timeouts)

    def _note_run(self, session: ServerSession) -> None:
        self._have_run = [*(other for other in self._have_run if other is not session), session]

    def _ran_since(self, session: ServerSession) -> list[ServerSession]:
        """The other sides that have run since this one last did."""
        return list(itertools.takewhile(lambda other: other is not session, reversed(self._have_run)))

    def _ran_on_its_server_since(self, session: ServerSession) -> list[ServerSession]:
        others = (other for other in self._ran_since(session) if not other.runs_elsewhere)
        return [other for other in others if other.target.address.place == session.target.address.place]

    async def _make_room(self, session: ServerSession) -> bool:
        """Under --one-at-a-time, frees the other sides' memory. Says whether this side had to be brought back."""
        if not self._plan.takes_turns or self._have_run[-1:] == [session]:
            return False
        for other in self._sessions:
            if other is not session:
                await other.release()
        await self._start(session)
        self._note_run(session)
        return True

    async def _displaced(self, session: ServerSession) -> bool:
        """Whether another side of the same server has pushed out this side's model or settings."""
        server = session.server
        others = [other.server for other in self._ran_on_its_server_since(session) if other.server]
        if not (server and others):
            return False
        await session.publish_state(server)
        return self._plan.mode != "parallel" and (server.loaded is False or any(map(server.displaced_by, others)))

    async def _rewarm(self, session: ServerSession, prompt: Prompt) -> None:
        """Has the side's model loaded before its run, where this prompt or another side has made that necessary."""
        reloads = session.use_options(prompt.options)
        pushed_out = await self._make_room(session) or await self._displaced(session)
        if pushed_out or reloads:
            await self._load(session)
        self._note_run(session)

    async def _keep_awake(self) -> None:
        for session in self._sessions:
            # On one server, waking another side's model could unload the one that is about to run.
            later = self._ran_since(session) if self._plan.takes_turns else self._ran_on_its_server_since(session)
            if session.server and not later:
                with contextlib.suppress(BackendError):
                    await session.server.keep_awake()

    async def _prepare(self, workload: Workload) -> tuple[Prompt, ...]:
        """Makes the prompts, and says at once if a context length is too small for them."""

        async def count(prompt: Prompt) -> int:
            for session in self._sessions:
                if session.server:
                    return (await session.counter(session.server).estimate(prompt)).tokens
            return bounds(certain_text(prompt)).guess

        prompts = await workload.fitted_prompts(count)
        longest = max(prompts, key=lambda prompt: len(prompt.text))
        for session in self._sessions:
            if workload.tokens and not self._plan.warmup:
                await self._make_room(session)
            if (server := session.server) is None:
                continue
            if workload.tokens and not (self._plan.warmup or session.runs_elsewhere):
                # The context length is known only once the model is loaded.
                await self._runner.probe(session, marked(self._warmup, new_marker()))
                await session.publish_state(server)
            tokens = (await session.counter(server).estimate(longest)).tokens
            reply_tokens = max(0, session.target.settings["max_tokens"]) if workload.tokens else 0
            if server.context and tokens + reply_tokens >= server.context:
                reply = min(reply_tokens, server.context // 2)
                room = server.context - reply - _HEADROOM_TOKENS
                fitting = max(SHORTEST_TOKENS, room // 50 * 50) if workload.tokens else None
                fitting_reply = reply if reply < reply_tokens else None
                self._emit(
                    WorkloadTooLong(now(), session.side, workload.name, tokens, server.context, fitting, fitting_reply)
                )
        return prompts


Scheduler = Callable[[Plan, list[ServerSession], Runner, Duel, Emit, Timeouts], RoundScheduler]
"""`RoundScheduler`, or what makes a command's own kind of it."""


def round_order(count: int, number: int) -> list[int]:
    """The places of the sides in a round, counted from 1. Each leads once in `count` rounds.

    An even round mirrors the one before, so that a steady drift cancels within two rounds for every pair of sides.
    """
    first = -2 * ((number - 1) // 2)
    order = [(first + step) % count for step in range(count)]
    if number % 2 == 0:
        order.reverse()
    return order
