"""The order of one duel: warm-ups, then rounds, with the side that leads swapping each time."""

import asyncio
import contextlib
import itertools
from collections.abc import Sequence

from backends.analysis.findings.setup import advice_on_ignored
from backends.analysis.outputs import comparable
from backends.analysis.state import Duel
from backends.clients.reply import Patience
from backends.duel.contender import Contender
from backends.duel.cooling import Cooling
from backends.duel.plan import WARMUP_TOKENS, Plan, new_marker, warmup_prompt
from backends.duel.runner import Order, Runner
from backends.duel.stopping import enough
from backends.duel.timer import Emit
from backends.errors import BackendError, UsageError
from backends.events import Messages, WorkloadTooLong, marked, now
from backends.tokens.bounds import bounds, certain_text
from backends.workloads import SHORTEST_TOKENS, Workload

_HEADROOM_TOKENS = 64
"""For a marker, and for the other side's template."""


class Match:
    def __init__(
        self, plan: Plan, contenders: list[Contender], runner: Runner, duel: Duel, emit: Emit, patience: Patience
    ) -> None:
        self._plan = plan
        self._contenders = contenders
        self._runner = runner
        self._duel = duel
        self._emit = emit
        self._patience = patience
        self._warmup = warmup_prompt(contenders[0].target.raw)
        self._last_to_run: Contender | None = None

    async def play(self, skip_cooling: asyncio.Event) -> None:
        plan = self._plan
        self._check_routes()
        for _ in range(plan.warmup):
            for contender, marker in zip(self._contenders, self._markers(), strict=True):
                await self._make_room(contender)
                await self._run([(contender, Order(self._warmup, "warmup", 0, marker, {"max_tokens": WARMUP_TOKENS}))])
        prompts = await self._prepare(plan.workload) if plan.workload else (plan.messages,)
        cooling, start_t = Cooling(plan, self._duel, self._emit, skip_cooling), now()
        for number, prompt in zip(itertools.count(1), itertools.cycle(prompts)):
            markers = [self._markers() if plan.busts_cache else ["", ""] for _ in range(plan.at_once)]
            lineup = list(enumerate(self._contenders))[:: 1 if number % 2 else -1]
            for group in [lineup] if plan.mode == "parallel" else [[entry] for entry in lineup]:
                for _, contender in group:
                    await self._rewarm(contender)
                    await cooling.wait(contender.side, self._keep_awake)
                await self._run(
                    [
                        (each, Order((*plan.history.get(each.side, ()), *prompt), "measured", number, pair[place]))
                        for place, each in group
                        for pair in markers
                    ]
                )
            if number == plan.rounds or (plan.rounds is None and enough(plan, self._duel, number, now() - start_t)):
                break
        if plan.must_compare and plan.at_once == 1 and not comparable(self._duel):
            await self._compare(prompts[:number], number + 1)

    async def _compare(self, prompts: Sequence[Messages], first_round: int) -> None:
        """Sends each prompt as it is. Both sides find it in the cache, as reuse changes the arithmetic."""
        if any(run.failed for run in self._duel.measured()):
            return
        for number, prompt in enumerate(prompts, first_round):
            for contender in self._contenders:
                await self._rewarm(contender)
                messages = (*self._plan.history.get(contender.side, ()), *prompt)
                if contender.server:
                    await self._runner.probe(contender, messages)
                await self._run([(contender, Order(messages, "warmup", number))])

    def _check_routes(self) -> None:
        """What a server or its route cannot do is refused before anything is sent."""
        plan = self._plan
        backends = [contender.server.describe() for contender in self._contenders if contender.server]
        if plan.point and sum(plan.point.key in backend.ignored for backend in backends) == len(self._contenders):
            raise UsageError(
                f"Neither side reads {plan.point.key} on this route, so every point would measure the same.",
                advice_on_ignored(backends[0], "a", plan.point.key),
            )
        for contender in self._contenders:
            if plan.one_at_a_time and contender.server and not contender.target.owned:
                contender.server.require_unloading()
            for prompt in plan.workload.prompts if plan.workload else (plan.messages_for(contender.side),):
                if contender.server:
                    contender.server.body(prompt)

    async def _run(self, group: list[tuple[Contender, Order]]) -> None:
        for contender in dict.fromkeys(contender for contender, _ in group):
            # After a failed run: the server may have been restarted since.
            if contender.server is None and self._duel.latest(contender.side):
                await contender.connect(self._patience)
            self._last_to_run = contender
        await self._runner.run(group)

    @property
    def _one_server(self) -> bool:
        return len({contender.target.address.place for contender in self._contenders}) == 1

    def _markers(self) -> list[str]:
        """The same for both sides, unless the follower would then find its prompt in the leader's cache."""
        first = new_marker()
        caches = {contender.server.cache_identity for contender in self._contenders if contender.server}
        return [first, new_marker(unlike=first) if self._one_server and len(caches) == 1 else first]

    async def _make_room(self, contender: Contender) -> bool:
        """Under --one-at-a-time, frees the other side's memory. Says whether this side had to be brought back."""
        if not self._plan.one_at_a_time or self._last_to_run is contender:
            return False
        for other in self._contenders:
            if other is not contender:
                await other.release()
        await contender.connect(self._patience)
        self._last_to_run = contender
        return True

    async def _displaced(self, contender: Contender) -> bool:
        """On one server, the other side's model or settings may have pushed this side's out."""
        other, server = self._last_to_run, contender.server
        if not (self._one_server and server and other and other is not contender and other.server):
            return False
        await contender.announce(server)
        return self._plan.mode != "parallel" and (server.loaded is False or server.displaced_by(other.server))

    async def _rewarm(self, contender: Contender) -> None:
        if (await self._make_room(contender) or await self._displaced(contender)) and contender.server:
            await self._runner.probe(contender, marked(self._warmup, new_marker()), WARMUP_TOKENS)
        self._last_to_run = contender

    async def _keep_awake(self) -> None:
        for contender in self._contenders:
            # On one server, waking the other side's model could unload the one that is about to run.
            alone = self._one_server or self._plan.one_at_a_time
            if contender.server and (not alone or contender is self._last_to_run):
                with contextlib.suppress(BackendError):
                    await contender.server.keep_awake()

    async def _prepare(self, workload: Workload) -> tuple[Messages, ...]:
        """Makes the prompts, and says at once if a window is too small for them."""

        async def count(messages: Messages) -> int:
            for contender in self._contenders:
                if contender.server:
                    return (await contender.counter(contender.server).estimate(messages)).tokens
            return bounds(certain_text(messages)).guess

        prompts = await workload.made(count)
        longest = max(prompts, key=lambda messages: sum(len(message.content) for message in messages))
        for contender in self._contenders:
            if workload.tokens and not self._plan.warmup:
                await self._make_room(contender)
            if (server := contender.server) is None:
                continue
            if workload.tokens and not self._plan.warmup:
                # The window is known only once the model is loaded.
                await self._runner.probe(contender, marked(self._warmup, new_marker()))
                await contender.announce(server)
            tokens = (await contender.counter(server).estimate(longest)).tokens
            reply_tokens = max(0, contender.target.settings["max_tokens"]) if workload.tokens else 0
            if server.context and tokens + reply_tokens >= server.context:
                reply = min(reply_tokens, server.context // 2)
                room = server.context - reply - _HEADROOM_TOKENS
                fitting = max(SHORTEST_TOKENS, room // 50 * 50) if workload.tokens else None
                sizes = (tokens, server.context, fitting, reply if reply < reply_tokens else None)
                self._emit(WorkloadTooLong(now(), contender.side, workload.name, *sizes))
        return prompts
