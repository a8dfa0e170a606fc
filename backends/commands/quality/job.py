"""`llmduel quality`: sends every side the same prompts, untimed and with logprobs, until each grade is clear."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from backends.analysis.speed.pairing import failing_sides
from backends.commands.quality.grades import SHIFTED_KL, QualityCheck, floor, qualities
from backends.commands.quality.templates import template_difference
from backends.duel.comparison import Job
from backends.duel.plan import Plan
from backends.duel.rounds import RoundScheduler
from backends.duel.runner import Request
from backends.duel.server_session import ServerSession
from backends.engines.target import DEFAULT_SETTINGS
from backends.model.errors import BackendError, Failure
from backends.model.events import Noticed, Purpose, TemplateDiffered, now
from backends.model.requests import Message, Prompt, Side
from backends.prompts.quality import quality_prompts
from backends.prompts.workloads import Workload
from backends.protocols.logprobs import TOP, asking

_BUILT_IN = Workload("quality", max_tokens=32)
_GREEDY = {
    name: DEFAULT_SETTINGS[name] for name in ("temperature", "repeat_penalty", "presence_penalty", "frequency_penalty")
}
_BATCH = 9
"""Two turns of the built-in kinds, of which one has a long prompt."""
_QUIET_FLOOR = SHIFTED_KL / 5
"""Under this, more repeats could not change a grade."""


def quality_job(plan: Plan, more: bool = False) -> Job:
    """The job of a quality check.

    Of the plan it reads `workload` or `prompt` (with neither, the built-in prompts), `sides`, `one_at_a_time`,
    `overrides`, `notices`, `time_limit_s`, and `rounds`: None goes on until clear; a number is that many prompts.
    """
    untimed = replace(
        plan,
        step=plan.step or QualityCheck(),
        untimed=True,
        workload=plan.workload or (None if plan.prompt else _BUILT_IN),
        mode="alternating",
        warmup=0,
        cache="allow",
        noise=False,
        at_once=1,
        turn=1,
        history={},
    )
    return lambda controller: controller.compare(untimed, more, _Scheduler)


class _Scheduler(RoundScheduler):
    """Each side takes a whole batch in its turn, so that few models are loaded and no repeat follows its original."""

    async def play(self, skip_cooling: asyncio.Event) -> None:
        plan, start_t = self._plan, now()
        self._renders: dict[tuple[Side, int], str] = {}
        self._reads_like_a: dict[Side, bool] = {}
        self._apis = {session.side: session.target.api for session in self._sessions}
        self._check_routes()
        self._note_sampling()
        prompts = list(enumerate(await self._prompts(), 1))[: plan.rounds]
        sessions, sent = self._sessions, 0
        while sent < len(prompts) and sessions:
            # A restart costs more than a few prompts.
            size = _BATCH + sent if plan.one_at_a_time else _BATCH
            is_first = sent == 0
            batch = prompts[sent : sent + size]
            sent += size
            for session in sessions:
                if "a" in failing_sides(self._duel) and not any(run.ok for run in self._duel.judged("a")):
                    return
                await self._send(session, batch, "quality")
                if session.side == "a" and (is_first or (floor(self._duel).kl or 0) > _QUIET_FLOOR):
                    await self._send(session, batch, "repeat")
            if not plan.rounds and now() - start_t >= plan.time_limit_s:
                return
            sessions = self._still_needed()

    def _note_sampling(self) -> None:
        given = [*(each.target.chosen for each in self._sessions), *(each.options for each in self._plan.prompts)]
        names = [name for name, value in _GREEDY.items() if any(each.get(name, value) != value for each in given)]
        if names:
            summary = f"A quality check does not use your {', '.join(names)}."
            self._emit(Noticed(now(), Failure(summary, "Every side takes its likeliest token, with no penalty.")))

    async def _prompts(self) -> Sequence[Prompt]:
        workload = self._plan.workload
        if workload is not _BUILT_IN:
            return await self._prepare(workload) if workload else (self._plan.prompt,)
        lengths = []
        # A comes last, as it is the first to be needed.
        for session in reversed(self._sessions):
            if not (session.target.managed and self._plan.one_at_a_time and session.target.context):
                await self._make_room(session)
                if (server := session.local_server) and not server.context:
                    await self._runner.probe(session, self._warmup)
                    await session.publish_state(server)
            lengths.append((session.server and session.server.context) or session.target.context)
        return quality_prompts(min(filter(None, lengths), default=None), self._sessions[0].target.raw)

    def _still_needed(self) -> list[ServerSession]:
        """The sides that get the next batch. The user's own prompts are all sent, for the checks without logprobs."""
        done = failing_sides(self._duel)
        if self._plan.workload is _BUILT_IN and not self._plan.rounds:
            done |= {side for side, quality in qualities(self._duel).items() if quality.clear}
            if "a" in done or done >= set(self._duel.candidates):
                return []
        return [session for session in self._sessions if session.side not in done]

    async def _send(self, session: ServerSession, batch: Sequence[tuple[int, Prompt]], purpose: Purpose) -> None:
        await self._make_room(session)
        if purpose == "quality" and self._duel.candidates and not self._sessions[0].target.raw:
            await self._read_renders(session, batch)
        for number, prompt in batch:
            if session.side in failing_sides(self._duel):
                return
            session.use_options(prompt.options)
            await self._reconnect(session)
            if session.side != "a" and not self._sessions[0].target.raw:
                prompt = await self._as_a_read_it(session, number, prompt)
            overrides = dict(_GREEDY)
            if server := session.server:
                overrides |= asking(server.api.name, self._list_length(session.side))
                if purpose == "repeat":
                    overrides |= server.uncached()
            self._note_run(session)
            await self._runner.run([(session, Request(prompt, purpose, number, overrides=overrides))])

    def _list_length(self, side: Side) -> int:
        """How many top tokens to ask for. A server that has refused long lists is asked for as many as it then gave."""
        longest = max((len(position.top) for run in self._duel.judged(side) for position in run.positions), default=0)
        return min(longest, TOP) or TOP

    async def _read_renders(self, session: ServerSession, batch: Sequence[tuple[int, Prompt]]) -> None:
        """Reads the renders of a whole batch, as a side shows its template only while it is not on the raw route."""
        await self._set_raw(session, False)
        await self._reconnect(session)
        for number, prompt in batch:
            session.use_options(prompt.options)
            if render := await _render(session, prompt):
                self._renders[session.side, number] = render

    async def _as_a_read_it(self, session: ServerSession, number: int, prompt: Prompt) -> Prompt:
        """The prompt for this side: A's render, to be sent raw, if its template differs harmlessly; else as given."""
        side, server = session.side, session.server
        render_of_a, render = self._renders.get(("a", number)), self._renders.get((side, number))
        if server and render_of_a and render and render != render_of_a:
            difference = template_difference(prompt, render_of_a, render)
            rendered = structs.replace(prompt, messages=(Message("user", render_of_a),), api="", extra={})
            # A raw route takes no images and parses no tool calls.
            can_go_raw = server.engine.raw_api and not (prompt.images or prompt.tools)
            if difference in (None, "turns") and not (can_go_raw and await self._reads_as_a(session, number, rendered)):
                # Its vocabulary may be another, and with that its template rightly is too. The counts will tell.
                difference = None
            elif difference is None:
                self._note_raw(side)
                await self._set_raw(session, True)
                return rendered
            if difference:
                self._emit(TemplateDiffered(now(), side, number, difference))
        await self._set_raw(session, False)
        return prompt

    async def _reads_as_a(self, session: ServerSession, number: int, rendered: Prompt) -> bool:
        """Whether a side makes as many tokens of A's render as A does. One prompt that A has counted settles it."""
        counts = [run.usage.prompt_tokens for run in self._duel.judged("a") if run.started.round == number]
        if session.side not in self._reads_like_a and any(counts):
            await self._set_raw(session, True)
            if session.server:
                ended, _ = await self._runner.probe(session, rendered)
                self._reads_like_a[session.side] = [ended.usage.prompt_tokens] == counts
        return self._reads_like_a.get(session.side, False)

    def _note_raw(self, side: Side) -> None:
        notice = Failure(
            f"{side.upper()}'s chat template differs from A's, but keeps every message and marks the turns alike.",
            "It is sent A's render, raw, so that both read the same tokens.",
        )
        if notice not in self._duel.notices:
            self._emit(Noticed(now(), notice))

    async def _set_raw(self, session: ServerSession, raw: bool) -> None:
        if session.target.raw != raw:
            session.target = replace(session.target, raw=raw, api=None if raw else self._apis[session.side])
            await session.connect(self._timeouts)


async def _render(session: ServerSession, prompt: Prompt) -> str | None:
    with contextlib.suppress(BackendError):
        return await session.server.whole_render(prompt) if session.server else None
    return None
