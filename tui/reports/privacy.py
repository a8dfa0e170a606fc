"""What `--no-text` takes out besides prompts and replies: all else that could quote them."""

from dataclasses import replace
from functools import partial
from typing import Any

from msgspec.structs import replace as changed

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.run import Run
from backends.model.observations import Backend
from backends.model.requests import Settings
from backends.model.setup import START_SETTINGS
from backends.recordings.textless import ROLES, STOP_REASONS, invocation_without_text, is_keyword, without_details


def redacted(experiment: Experiment, texts: list[object] | None = None) -> Experiment:
    """A private experiment still holds its prompts and replies, which figures come from. Each format leaves those out.

    Experiments that share a list of `texts` number them alike.
    """
    if not experiment.private or experiment.redacted:
        return experiment
    texts = [] if texts is None else texts
    earlier = experiment.earlier and _duel(experiment.earlier, texts)
    copy = experiment.with_each_duel(lambda duel: _duel(duel, texts))
    copy.earlier, copy.redacted = earlier, True
    return copy


def _duel(whole: Duel, texts: list[object]) -> Duel:
    duel = whole.snapshot()
    duel.private = True
    # Texts are numbered in the order that they became known, so progress lines and the report agree.
    if started := duel.started:
        step = started.step and started.step.without_text(partial(_varied, texts))
        settings = {side: _settings(given, texts) for side, given in started.settings.items()}
        invocation = started.invocation and invocation_without_text(started.invocation)
        duel.started = changed(started, settings=settings, step=step, invocation=invocation)
    duel.change_runs(lambda run: _run(run, texts))
    duel.backends = {side: _backend(backend, texts) for side, backend in duel.backends.items()}
    duel.setups = {
        side: changed(seen, extras=seen.extras and _settings(seen.extras, texts)) for side, seen in duel.setups.items()
    }
    duel.failures = {side: without_details(failure) for side, failure in duel.failures.items()}
    duel.notices = [without_details(notice) for notice in duel.notices]
    duel.context_reports = {
        side: changed(report, failure=report.failure and without_details(report.failure))
        for side, report in duel.context_reports.items()
    }
    if duel.ended and duel.ended.failure:
        duel.ended = changed(duel.ended, failure=without_details(duel.ended.failure))
    return duel


def _run(run: Run, texts: list[object]) -> Run:
    run = replace(run, settings=_settings(run.settings, texts), backend=run.backend and _backend(run.backend, texts))
    if any(message.role not in ROLES for message in run.prompt.messages):
        messages = (each if each.role in ROLES else changed(each, role="other") for each in run.prompt.messages)
        run = replace(run, prompt=run.prompt.with_messages(messages))
    if run.ended and run.failure:
        run = replace(run, ended=changed(run.ended, failure=without_details(run.failure)))
    if run.ended and run.ended.stop_reason not in STOP_REASONS:
        run = replace(run, ended=changed(run.ended, stop_reason="(left out)"))
    if run.counted and (doubt := run.counted.count.doubt) and doubt.failure:
        count = changed(run.counted.count, doubt=changed(doubt, failure=without_details(doubt.failure)))
        run = replace(run, counted=changed(run.counted, count=count))
    return run


def _backend(backend: Backend, texts: list[object]) -> Backend:
    """A flag or a variable may hold any text, such as a system prompt."""
    origin = backend.origin or {}
    typed = _settings({key: origin[key] for key in ("args", "env") if key in origin}, texts)
    return changed(backend, origin=origin | typed) if typed else backend


def _varied(texts: list[object], key: str, value: Any) -> Any:
    """Start-up settings with a common name hold no text."""
    return value if key in START_SETTINGS else _setting(key, value, texts)


def _settings(settings: Settings, texts: list[object]) -> Settings:
    return {key: _setting(key, value, texts) for key, value in settings.items()}


def _setting(key: str, value: Any, texts: list[object]) -> Any:
    """Texts are numbered, so that a report still shows whether two of them differ."""
    keyword = isinstance(value, str) and is_keyword(key, value)
    if keyword or not isinstance(value, str | list | tuple | dict):
        return value
    if value not in texts:
        texts.append(value)
    return f"(text {texts.index(value) + 1})"
