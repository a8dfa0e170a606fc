"""Findings on what became of the prompt."""

from collections.abc import Iterator

from backends.analysis.findings.finding import Finding
from backends.analysis.metrics import cache_hit
from backends.analysis.state import Duel, Run
from backends.analysis.truncation import PromptCheck, check_prompt
from backends.engines import ENGINES, OPENAI


def truncated(duel: Duel) -> Iterator[Finding]:
    for run in duel.measured():
        if (check := check_prompt(run)).state == "truncated":
            read = f"read {check.read:,}" if check.read else "read only part"
            message = f"{run.side.upper()} {read} of the prompt's {_sent(check)}, and did not say so."
            yield Finding("truncated", run.side, "warning", message, _fix(duel, run, check))


def rejected_too_long(duel: Duel) -> Iterator[Finding]:
    for run in duel.measured():
        if (check := check_prompt(run)).state == "rejected":
            window = f" for its window of {check.context:,}" if check.context else ""
            message = f"{run.side.upper()} refused the prompt's {_sent(check)} as too many{window}."
            yield Finding("rejected_too_long", run.side, "warning", message, _fix(duel, run, check))


def cached_prefill(duel: Duel) -> Iterator[Finding]:
    for run in duel.measured():
        if cache_hit(run):
            cached = run.usage.cached_tokens
            what = f"took {cached:,} prompt tokens" if cached else "seems to have taken the prompt"
            message = f"{run.side.upper()} {what} from its cache, so its TTFT is not that of a new prompt."
            advice = "Use --cache bust to time a new prompt."
            if run.started.marker:
                advice = "Use two servers, and a window that holds the whole prompt."
            yield Finding("cached_prefill", run.side, "warning", message, advice)


def _sent(check: PromptCheck) -> str:
    return f"{'' if check.exact else '~'}{check.sent:,} tokens" if check.sent else "tokens"


def _fix(duel: Duel, run: Run, check: PromptCheck) -> str:
    engine = ENGINES.get(run.backend.engine, OPENAI) if run.backend else OPENAI
    if not check.sent or not duel.started:
        return engine.window_setting.format(n="a larger size")
    needed = check.sent + max(0, duel.started.settings[run.side]["max_tokens"])
    return engine.window_setting.format(n=1 << (needed - 1).bit_length())
