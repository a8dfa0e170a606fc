"""Where a prompt's tokens go, and what became of each part."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.prompts import lost_text
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.run import Run
from backends.model.reasons import Worded
from backends.model.requests import Side

_DOMINANT_SHARE = 0.4


class Fate(Worded):
    KEPT = "kept"
    PARTLY_CUT = "partly_cut", "partly cut"
    CUT = "cut"
    DROPPED = "dropped"
    PARTLY_DROPPED = "partly_dropped", "partly dropped"
    LEFT_OUT = "left_out_by_template", "left out"
    REFUSED = "refused"
    UNKNOWN = "unknown", "not known"

    @property
    def lost(self) -> bool:
        return self not in (Fate.KEPT, Fate.UNKNOWN, Fate.REFUSED)


class PartUse(Struct, frozen=True):
    kind: Literal["message", "tool", "marker", "template"]
    index: int | None
    """The part's place among the messages, or among the tools."""
    tokens: int
    estimated: bool
    fate: Fate
    role: str | None = None
    tool: str | None = None
    """The tool that it defines, calls or answers."""
    images: int = 0
    """How many images the part has. Their tokens are not among `tokens`."""


def parts_of(run: Run) -> list[PartUse]:
    """The opening system text, the tools, the other messages, any marker, and the template: the tokens sent."""
    check, prompt = check_prompt(run), run.prompt
    counts = run.counted.count.parts if run.counted else ()
    if not check.sent or len(counts) != len(prompt.messages) + len(prompt.tools):
        return []
    rest, fates = _fate_of_the_rest(run), _known_fates(run)

    def figures(index: int) -> tuple[int, bool, Fate]:
        otherwise = Fate.UNKNOWN if counts[index].unseen and rest is Fate.KEPT else rest
        return counts[index].tokens, counts[index].estimated, fates.get(index, otherwise)

    called: dict[str, str] = {}
    messages = []
    for index, message in enumerate(prompt.messages):
        called |= {call.id: call.name for call in message.tool_calls}
        tool = ", ".join(dict.fromkeys(call.name for call in message.tool_calls))
        if message.role == "tool":
            tool = message.tool_name or called.get(message.tool_call_id, "")
        messages.append(PartUse("message", index, *figures(index), message.role, tool or None, len(message.images)))
    tools = [
        PartUse("tool", index, *figures(len(messages) + index), tool=tool.name)
        for index, tool in enumerate(prompt.tools)
    ]
    marker_tokens = run.counted.count.marker_tokens if run.counted else 0
    markers = [PartUse("marker", None, marker_tokens, not check.exact, rest)] if marker_tokens else []
    # The count in a refusal is of what the template passed on.
    by_server = run.ended and run.ended.refusal and run.ended.refusal.prompt_tokens
    counted = [part for part in (*messages, *tools, *markers) if not (by_server and part.fate is Fate.LEFT_OUT)]
    own = check.sent - total(counted)
    estimated = own < 0 or not check.exact or any(count.estimated for count in counts)
    # The template is spread over the whole prompt, and some of it goes with any part.
    if lost_text.cut_tokens(run):
        fate = Fate.PARTLY_CUT
    elif lost_text.dropped_messages(run):
        fate = Fate.PARTLY_DROPPED
    else:
        fate = rest
    opening = next((place for place, part in enumerate(messages) if part.role != "system"), len(messages))
    template = PartUse("template", None, max(0, own), estimated, fate)
    return [*messages[:opening], *tools, *messages[opening:], *markers, template]


def _known_fates(run: Run) -> dict[int, Fate]:
    """The fates of the parts that were lost, by position among the messages and then the tools."""
    if not run.counted or check_prompt(run).state not in ("truncated", "rejected"):
        return {}
    count = run.counted.count
    tools = range(len(run.messages), len(count.parts))
    # Where a part has several fates, the later one here stands.
    fates: dict[int, Fate] = {}
    if lost_text.cut_tokens(run):
        fates |= dict.fromkeys(count.partly_cut, Fate.PARTLY_CUT)
        fates |= dict.fromkeys(count.wholly_cut, Fate.CUT)
    fates |= dict.fromkeys(lost_text.dropped_messages(run), Fate.DROPPED)
    if count.tools_dropped:
        fates |= dict.fromkeys(tools, Fate.DROPPED)
    fates |= dict.fromkeys(count.omitted, Fate.LEFT_OUT)
    if count.tools_omitted:
        fates |= dict.fromkeys(tools, Fate.LEFT_OUT)
    return fates


def _fate_of_the_rest(run: Run) -> Fate:
    check = check_prompt(run)
    if check.state != "truncated" or not run.counted:
        return {"intact": Fate.KEPT, "rejected": Fate.REFUSED}.get(check.state, Fate.UNKNOWN)
    count = run.counted.count
    if lost_text.cut_tokens(run):
        return Fate.KEPT if lost_text.cut_is_placed(run) else Fate.UNKNOWN
    return Fate.KEPT if check.read and check.read == count.kept_tokens and not run.prompt.images else Fate.UNKNOWN


def dominant(run: Run) -> list[PartUse]:
    """The tools, or one tool's result, where that takes much of both the prompt and the context length."""
    check = check_prompt(run)
    parts = [part for part in parts_of(run) if part.fate is not Fate.LEFT_OUT]
    tools = [part for part in parts if part.kind == "tool"]
    results = [[part] for part in parts if part.role == "tool"]
    largest = max([tools, *results], key=total)
    # Beside a long history, tools that fill the context length by themselves are still the cause.
    enough = min(_DOMINANT_SHARE * max(check.sent or 0, check.context or 0), check.context or float("inf"))
    return largest if total(largest) >= enough else []


def total(parts: list[PartUse]) -> int:
    return sum(part.tokens for part in parts)


def distinct_runs(duel: Duel, side: Side) -> Iterator[Run]:
    """The first run of each prompt, and any later one that lost something else."""
    seen = set()
    for run in duel.measured(side):
        if run.counted and run.counted.count.parts:
            key = (run.started.prompt, run.counted.context, run.counted.count.dropped, *lost_text.losses(run))
            if key not in seen:
                seen.add(key)
                yield run


def telling_run(parts: Sequence[Duel], side: Side) -> Run | None:
    """The side's first run that lost something, which is the one that findings speak of; otherwise its longest."""
    runs = [run for part in parts for run in distinct_runs(part, side)]
    lossy = (run for run in runs if check_prompt(run).state in ("truncated", "rejected"))
    return next(lossy, None) or max(runs, key=lambda run: check_prompt(run).sent or 0, default=None)
