"""Findings on whether the sides were given the same job."""

from collections.abc import Iterator

from backends.analysis.duel import Duel
from backends.analysis.findings.replies import unwanted_reasoning
from backends.analysis.prompts.context_advice import for_asked_context
from backends.analysis.prompts.conversation import listed
from backends.analysis.setups.slow_settings import slow_settings, spelled_change
from backends.engines.table import engine_of
from backends.model.observations import Backend, Finding
from backends.model.requests import Side
from backends.model.setup import CONTEXT_PADDING, SetupKey
from backends.model.step import PLAIN
from backends.protocols.left_out import FIXED_NAMES, HINTS, left_out

_OVERSHOOT_TOKENS = 8
_MOST_NAMED = 12


def setting_ignored(duel: Duel) -> Iterator[Finding]:
    if not duel.measured():
        return
    for side, backend in duel.backends.items():
        known = list(_unapplied(duel, side, backend))
        doubts = [name for name in backend.unconfirmed if name not in unapplied_settings(duel, side)]
        # A chart over a setting says that it was applied.
        warns = known or any(name in doubts for name in duel.step.varied)
        if lost := _left_out(duel, side, backend):
            warns = warns or not HINTS.issuperset(lost)
            shown = _part_names(lost, duel.private)
            seen = f"{side.upper()} ignores these parts of the request on this route: {shown}."
            known.append(("", seen, _advice_on_left_out(duel, side, backend)))
        if doubts:
            seen = f"{side.upper()} may ignore {', '.join(doubts)}: servers drop unknown keys without an error."
            known.append(("", seen, "Check the spelling against the server's API."))
        if known:
            first, *rest = dict.fromkeys(seen for _, seen, _ in known)
            advice = " ".join(dict.fromkeys(fix for _, _, fix in known))
            yield Finding("setting_ignored", side, "warning" if warns else "note", first, advice, " ".join(rest))


def _part_names(names: list[str], private: bool) -> str:
    """A list of the parts of a request. A private report only counts those whose names the user chose."""
    users_own = [name for name in names if name not in FIXED_NAMES]
    if private and users_own:
        names = [name for name in names if name in FIXED_NAMES]
        names.append(f"{len(users_own):,} not named here")
    shown = ", ".join(names[:_MOST_NAMED])
    return f"{shown}, …" if len(names) > _MOST_NAMED else shown


def _left_out(duel: Duel, side: Side, backend: Backend) -> list[str]:
    """The parts of the side's requests that its route does not take."""
    passed_over = engine_of(backend).passes_over.get(backend.api, frozenset())
    prompts = {run.started.prompt: run.prompt for run in duel.measured(side)}.values()
    names = dict.fromkeys(name for prompt in prompts for name in left_out(prompt, backend.api, passed_over))
    return [name for name in names if not (name == "raw" and backend.raw)]


def _advice_on_left_out(duel: Duel, side: Side, backend: Backend) -> str:
    prompt, engine = duel.measured(side)[0].prompt, engine_of(backend)
    if prompt.extra.get("raw") and not backend.raw:
        return "Add --raw to skip the chat template on every side."
    passed_over = engine.passes_over.get(prompt.api, frozenset())
    if prompt.api != backend.api and prompt.api in engine.apis and not left_out(prompt, prompt.api, passed_over):
        return f"--api {side}:{prompt.api} sends the request as it was saved."
    return "Take them out, so that every side gets the same request."


def unapplied_settings(duel: Duel, side: Side) -> set[str]:
    if side not in duel.backends:
        return set()
    return {name for name, _, _ in _unapplied(duel, side, duel.backends[side])}


def _unapplied(duel: Duel, side: Side, backend: Backend) -> Iterator[tuple[str, str, str]]:
    """Each setting that was asked for and is known not to be in force: its name, what was seen, and what to do."""
    name, runs = side.upper(), duel.measured(side)
    chosen = duel.started.chosen.get(side, ()) if duel.started else ()
    # Both from one run, as each prompt of a workload may ask for its own length.
    counted = ((run.counted.context, run.backend or backend) for run in runs if run.counted)
    context, backend_then = next(counted, (None, backend))
    asked = max(0, backend_then.asked_context or 0)
    in_force = bool(asked and context and asked <= context < asked + CONTEXT_PADDING)
    asked_for = {*chosen, *(key for run in runs for key in run.prompt.options)}
    # Each prompt of a workload may have options of its own.
    backends = [backend, *(run.backend for run in runs if run.backend)]
    ignored = [key for each in backends for key in each.ignored]
    for key in dict.fromkeys(ignored):
        if key in asked_for and not (key == "num_ctx" and context):
            yield key, f"{name} ignores {key} on this route.", advice_on_ignored(backend, side, key)
    if asked and context and not in_force:
        if backend.trained_context == context < asked:
            advice = f"This model was trained on at most {context:,} tokens."
        elif "num_ctx" in backend.ignored or "num_ctx" not in asked_for:
            advice = for_asked_context(backend, side, asked)
        else:
            advice = "The server chose another length; its log may say why."
        yield "num_ctx", f"{name} ran with a context length of {context:,}, not the {asked:,} asked for.", advice
    slots = duel.setups[side].setup.get(SetupKey.SLOTS) if side in duel.setups else None
    if backend.asked_slots and isinstance(slots, int) and slots != backend.asked_slots:
        yield "slots", f"{name} has {slots} slots, not the {backend.asked_slots} asked for.", "Set them on the server."
    # One --model for all sides names the model for the side that has several.
    if backend.asked_model and all(other.model != backend.asked_model for other in duel.backends.values()):
        seen = f"{name} ran {backend.model} and not {backend.asked_model}: it accepts any model name."
        yield "model", seen, "Start the server with that model."
    for run in runs:
        yield from unwanted_reasoning(run)
        limit, tokens = run.settings["max_tokens"], run.usage.output_tokens or 0
        if 0 < limit < tokens - _OVERSHOOT_TOKENS and not (run.reasoning or run.usage.reasoning_tokens):
            yield "max_tokens", f"{name} wrote past max_tokens={limit:,}.", "Set the limit on the server."


def advice_on_ignored(backend: Backend, side: Side, key: str) -> str:
    engine = engine_of(backend)
    if engine.context_key and backend.api not in engine.apis[:2]:
        return f"{engine.title}'s own route takes more settings: --api {side}:{engine.apis[0]}."
    if key != "num_ctx":
        return f"Set it on the server, if that has such an option, or leave it out for {side.upper()}."
    return f"Use --set {side}:num_ctx=N." if engine.context_key else engine.context_advice.format(n="N")


def slow_setting(duel: Duel) -> Iterator[Finding]:
    """For one side by itself. In a comparison or a sweep, such a setting is likely to be what is being tested."""
    if duel.candidates or duel.step is not PLAIN or not (found := list(slow_settings(duel, "a"))):
        return
    message = f"A runs with {listed(each.title for each in found)}."
    detail = f"That usually slows its {listed(each.figure.on for each in found)}."
    change = spelled_change(duel, "a", {name: value for each in found for name, value in each.change.items()})
    advice = f"Try {change}. " if change else ""
    yield Finding("slow_setting", "a", "warning", message, f"{advice}`llmduel explain` measures the gain.", detail)


def template_differs(duel: Duel) -> Iterator[Finding]:
    rendered = {}
    for side in duel.sides:
        counts = [run.counted.count for run in duel.measured(side) if run.counted]
        if counts and counts[0].template:
            rendered[side] = counts[0]
    if duel.turn > 1 or "a" not in rendered:
        return
    a = rendered["a"]
    # One engine writes BOS into its render and another adds it later, which changes the text but not the count.
    others = [
        f"{count.tokens:,} on {side.upper()}"
        for side, count in rendered.items()
        if count.template != a.template and count.tokens != a.tokens
    ]
    if others:
        sizes = listed([f"{a.tokens:,} tokens on A", *others])
        message = f"The chat templates differ: the same prompt comes to {sizes}."
        advice = "To send every side the same text, give --system or --raw."
        if any(run.prompt.tools or run.prompt.images for run in duel.measured("a")):
            advice = "Give each server the same chat template, unless that is what you are testing."
        yield Finding("template_differs", None, "note", message, advice)


def workload_too_long(duel: Duel) -> Iterator[Finding]:
    for side, oversized in duel.oversized_workloads.items():
        with_reply = " with its reply" if oversized.tokens < oversized.context else ""
        message = (
            f"The workload's ~{oversized.tokens:,} tokens do not fit {side.upper()}'s context length of "
            f"{oversized.context:,}{with_reply}."
        )
        if duel.fitting_length:
            reply = f" --max-tokens {duel.fitting_reply}" if duel.fitting_reply else ""
            advice = f"--workload {oversized.workload}:{duel.fitting_length}{reply} fits."
        else:
            advice = "Raise the context length, or shorten the longest prompt."
        yield Finding("workload_too_long", side, "warning", message, advice)
