"""The markers that keep a prompt out of the servers' caches, and the prompts that must go without one."""

from backends.analysis.duel import Duel
from backends.analysis.prompts.lost_text import losses, stopped_at
from backends.duel.plan import Plan, new_marker, new_markers
from backends.duel.server_session import ServerSession
from backends.model.errors import Failure
from backends.model.events import Emit, Noticed, now
from backends.model.requests import Prompt, marked

_SLACK_TOKENS = 8
"""Room to spare, for a count that had to guess what the chat template adds."""
_USUAL_REPLY_TOKENS = 256
"""A higher limit is often meant as none. A reply that does fill the context has its round run again."""


class Markers:
    """Chooses each request's marker. One takes room, so a prompt gets one only where it cannot be what overflows."""

    def __init__(self, plan: Plan, sessions: list[ServerSession], duel: Duel, emit: Emit) -> None:
        self._plan = plan
        self._sessions = sessions
        self._duel = duel
        self._emit = emit
        self._has_room: dict[Prompt, bool] = {}
        self._steady: list[str] | None = None

    def fresh(self) -> list[str]:
        """A new marker for each side. They are the same, except among sides that share a prompt cache."""
        caches = [each.server.cache_identity if each.server else each.target.address.place for each in self._sessions]
        markers = new_markers(len(caches))
        return [markers[caches[:place].count(cache)] for place, cache in enumerate(caches)]

    async def for_round(self, prompt: Prompt) -> list[list[str]]:
        """A row for each of the requests that a side is sent at once, with a marker or "" for each side."""
        plan = self._plan
        unmarked = [[""] * len(self._sessions)] * plan.at_once
        if plan.busts_cache:
            rows = [self.fresh() for _ in range(plan.at_once)]
        elif plan.replays:
            self._steady = self._steady or self._steady_markers()
            rows = [self._steady] * plan.at_once
        else:
            rows = unmarked
        if rows != unmarked and prompt not in self._has_room:
            self._has_room[prompt] = await self._fits_every_side(prompt)
        return rows if self._has_room.get(prompt) else unmarked

    def spoiled(self, prompt: Prompt, number: int) -> bool:
        """Whether a marked run of this round lost text after all, as where a context length was not known beforehand.

        The prompt then gets no more markers, and the round is to be run again.
        """
        runs = [run for run in self._duel.measured() if run.started.round == number and run.started.marker]
        if not any(losses(run) or stopped_at(run) == "window" for run in runs):
            return False
        self._has_room[prompt] = False
        summary = f"Round {number} lost text with llmduel's cache marker added, so it was run again without."
        self._emit(Noticed(now(), Failure(summary, "Only the second try counts.")))
        return True

    async def _fits_every_side(self, prompt: Prompt) -> bool:
        for session in self._sessions:
            if (server := session.server) is None:
                continue
            options = {name: value for name, value in prompt.options.items() if session.target.follows_file(name)}
            # What is loaded now may be for another side of this server, or for another prompt.
            asked = options.get("num_ctx", server.asked_context) if server.asked_context else None
            context = min(asked, server.trained_context or asked) if asked and asked > 0 else server.context
            if not context:
                continue
            sent = marked(self._plan.prompt_for(session.side, prompt), new_marker())
            tokens = (await session.counter(server).estimate(sent)).tokens
            reply_tokens = min(max(0, (session.target.settings | options)["max_tokens"]), _USUAL_REPLY_TOKENS)
            if tokens + reply_tokens + _SLACK_TOKENS > context:
                return False
        return True

    def _steady_markers(self) -> list[str]:
        """The markers for an app's requests: none, unless another side or an earlier part would have cached them.

        One marker for all of a side's requests leaves each as much to reuse of the earlier ones as the app had.
        """
        markers = self.fresh()
        shared = len(set(markers)) > 1
        if len(markers) > 1 and (shared or self._plan.takes_turns):
            cause = "The sides share one prompt cache" if shared else "--one-at-a-time empties the prompt cache"
            seen = f"{cause}, so TTFT can be longer than the app would see."
            self._emit(Noticed(now(), Failure(seen, "Run each side alone, or on a server of its own that stays up.")))
        return markers if shared or self._plan.is_one_of_several else [""] * len(markers)
