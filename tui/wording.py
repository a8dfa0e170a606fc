"""How figures and other people's text are written, on every screen and in every report."""

import re
from collections.abc import Iterable

from backends.analysis.devices.readings import temperature_c
from backends.analysis.duel import Duel
from backends.analysis.prompts.truncation import PromptCheck, check_prompt
from backends.analysis.run import Run
from backends.analysis.setups.labels import bare_labels
from backends.analysis.setups.short_names import short_names
from backends.analysis.speed.judging import Verdict
from backends.analysis.speed.outlook import outlook
from backends.analysis.speed.same_work import Basis
from backends.engines.table import engine_of
from backends.model.events import BackendLoading, Handover
from backends.model.observations import Backend
from backends.model.readings import size_text
from backends.model.requests import Side

_STEP_CHARS = 120
DASH = "–"
TO_NARROW = (
    "More rounds (--rounds, --time-limit), longer replies (--max-tokens) or a quieter machine narrow the interval."
)
_LABEL_CHARS = 40
_WORST_FIRST = ("truncated", "rejected", "unknown", "intact")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str, keep_tabs: bool = False) -> str:
    """Shows the characters that a terminal would obey. All text from a server or a user passes through here."""
    text = _CONTROLS.sub(_picture, text)
    return text if keep_tabs else text.replace("\t", "    ")


def _picture(found: re.Match[str]) -> str:
    code = ord(found[0])
    return {0x0D: "", 0x2028: "\n", 0x2029: "\n"}.get(code, chr(0x2400 + code) if code < 0x20 else "\ufffd")


def one_line(text: str, most: int = 300) -> str:
    return " ".join(escape_controls(text[:most]).split()) + ("…" if len(text) > most else "")


def squeezed(text: str, most: int) -> str:
    """Keeps both ends of a text that stands alone. Names that are shown together go through `short_names`."""
    start = (most - 1) // 2
    return text if len(text) <= most else f"{text[:start]}…{text[start + 1 - most :]}"


def duration(ms: float | None) -> str:
    if ms is None:
        return DASH
    return f"{ms:.1f} ms" if ms < 10 else f"{ms:,.0f} ms" if ms < 10_000 else f"{ms / 1000:,.1f} s"


def rate(per_second: float | None, exact: bool = True) -> str:
    if per_second is None:
        return DASH
    return about(exact) + (f"{per_second:.1f}" if per_second < 1000 else f"{per_second:,.0f}")


def energy(joules: float, exact: bool) -> str:
    decimals = 3 if joules < 1 else 2 if joules < 10 else 1
    return f"{about(exact)}{joules:,.{decimals}f} J/token"


def kl_text(nats: float | None) -> str:
    return DASH if nats is None else f"{nats:.{2 if nats >= 0.1 else 3 if nats >= 0.01 else 4}f}"


def size(count: int | None) -> str:
    return DASH if count is None else size_text(count)


def about(exact: bool) -> str:
    return "" if exact else "~"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str], joint: str = "and") -> str:
    *others, last = items
    return f"{', '.join(others)} {joint} {last}" if others else last


def side_labels(duel: Duel, most: int = _LABEL_CHARS) -> dict[Side, str]:
    """Empty for a side of which nothing is known yet but its letter."""
    return short_names({side: one_line(text, len(text)) for side, text in bare_labels(duel).items()}, most)


def side_names(duel: Duel) -> dict[Side, str]:
    """Each letter with its label."""
    return {side: f"{side.upper()} {label}".rstrip() for side, label in side_labels(duel).items()}


def spoken_names(duel: Duel) -> dict[Side, str]:
    """For a sentence, where a bare "A" could be the article: "A (Ollama)", or "Side A" with no label."""
    labels = side_labels(duel)
    return {side: f"{side.upper()} ({label})" if label else f"Side {side.upper()}" for side, label in labels.items()}


def round_name(run: Run, turn: int = 1) -> str:
    if run.request:
        return f"request {run.started.round}"
    if not run.timed:
        return f"{'repeat' if run.started.purpose == 'repeat' else 'prompt'} {run.started.round}"
    if turn > 1:
        return f"turn {turn}"
    if run.started.purpose == "warmup":
        return "untimed" if run.started.round else "warm-up"
    return f"round {run.started.round}"


def handed_over(handover: Handover) -> str:
    replies, them = ("this reply", "it") if handover.replies == 1 else ("these replies", "them")
    return f"Side {handover.source.upper()} wrote {replies} before the set-up changed. This side continues from {them}."


def cooling(duel: Duel) -> str:
    """Empty unless a wait is on."""
    if not duel.cooling or not duel.readings:
        return ""
    temp = temperature_c(duel.readings[-1], duel.cooling.side, or_cpu=True)
    return (
        f"cooling {temp or DASH} → {duel.cooling.target_c:g} °C, {max(0, duel.readings[-1].t - duel.cooling.t):.0f} s"
    )


def waiting_for(loading: BackendLoading) -> str:
    if loading.building:
        return f"building {one_line(loading.building)}"
    if loading.download:
        return f"downloading {one_line(loading.download.title)}"
    return "starting the server" if loading.starting else "loading the model"


def sensor_source(exporters: list[str]) -> str:
    """Empty where every reading is of this machine."""
    names = ", ".join(one_line(name) or "this machine" for name in exporters)
    return f"whole devices, from {names}" if any(exporters) else ""


def engine_name(backend: Backend) -> str:
    return one_line(f"{engine_of(backend).title} {backend.version or ''}", 40)


def extra_label(label: str, backend: Backend) -> str:
    """Empty where the engine's name or the model's, which stand beside it, say as much."""
    return "" if label in (engine_name(backend), engine_of(backend).title, backend.version, backend.model) else label


def route(backend: Backend) -> str:
    """Empty for the engine's usual one."""
    usual = backend.api == engine_of(backend).apis[0]
    routes = {
        "openai": "/v1",
        "completions": "/v1/completions",
        "anthropic": "/v1/messages",
        "responses": "/v1/responses",
    }
    return "" if usual else routes.get(backend.api, f"/api/{backend.api}")


def context_length(backend: Backend) -> str:
    return f"ctx {backend.context:,}" if backend.context else f"ctx {DASH}"


def prompt_flag(check: PromptCheck) -> tuple[str, str]:
    """The state, and its figures or its reason."""
    sent = f"{about(check.exact)}{check.sent:,}" if check.sent else DASH
    if check.state == "intact":
        return "prompt intact", f"{sent} of {sent}"
    if check.state == "truncated":
        return "TRUNCATED", f"sent {sent} · read {f'{check.read:,}' if check.read else DASH}"
    if check.cache_full:
        return "CACHE FULL", f"sent {sent} · slots share {f'{check.context:,}' if check.context else DASH}"
    if check.state == "rejected":
        return "TOO LONG", f"sent {sent} · context {f'{check.context:,}' if check.context else DASH}"
    return "cannot tell", one_line(check.reason)


def worst_check(runs: Iterable[Run]) -> PromptCheck | None:
    checks = (check_prompt(run) for run in runs if run.counted)
    return min(checks, key=lambda check: _WORST_FIRST.index(check.state), default=None)


def footing(judged: Verdict) -> str:
    """What follows a ratio of speeds that is not simply that of the sides' tok/s."""
    by_text = judged.basis is Basis.TEXT
    words = ", in text per second" if by_text else ""
    if judged.common_length:
        words += f", over each reply's first {plural(judged.common_length, 'character' if by_text else 'token')}"
    return words


def point_value(value: object) -> str:
    return _both_ends(str(value), _STEP_CHARS)


def step_name(duel: Duel) -> str:
    """Empty for a duel that stands alone. A swept value may be a long text."""
    return _both_ends(duel.step.name, _STEP_CHARS)


def _both_ends(text: str, most: int) -> str:
    """Two models may differ only in the last letters of their names."""
    return squeezed(one_line(text, len(text)), most)


def rough_time(seconds: float) -> str:
    return f"{max(5, round(seconds / 5) * 5)} s" if seconds < 90 else f"{seconds / 60:.0f} min"


def forecast(duel: Duel) -> str:
    """How long a verdict will take. Empty where none is being waited for."""
    if not (ahead := outlook(duel)):
        return ""
    if ahead.rounds is None:
        return f"no verdict at this noise, and an end within {rough_time(ahead.seconds)}"
    return f"a verdict in about {rough_time(ahead.seconds)}"
