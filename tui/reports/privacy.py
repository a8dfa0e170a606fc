"""What `--no-text` takes out besides prompts and replies: all else that could quote them."""

import re
from dataclasses import replace
from typing import Any

from msgspec.structs import replace as changed

from backends.analysis.run import Run
from backends.analysis.state import Duel
from backends.model.observations import Backend, Search, SweepPoint
from backends.model.requests import Settings
from backends.model.setup import START_SETTINGS
from backends.recordings.textless import ROLES, STOP_REASONS, without_details

_KEYWORD_SETTINGS = ("reasoning", "reasoning_effort", "keep_alive", "format")
_KEYWORD = re.compile(r"[\w.+-]{0,16}", re.ASCII)


class _Redacted(Duel):
    def __init__(self, duel: Duel, texts: list[object]) -> None:
        vars(self).update(vars(duel))
        self.private = True
        self.timed = duel.timed and _Redacted(duel.timed, texts)
        self._parts = [_Redacted(part, texts) for part in duel.parts] if len(duel.parts) > 1 else []
        # First what is known first, so that a text keeps its number from the progress lines to the report.
        if duel.started:
            point = duel.point and _point(duel.point, texts)
            settings = {side: _settings(given, texts) for side, given in duel.started.settings.items()}
            self.started = changed(duel.started, settings=settings, point=point)
        self.runs = [_run(run, texts) for run in duel.runs]
        if duel.watch:
            hits = {
                code: replace(own, first=_run(own.first, texts), latest=_run(own.latest, texts))
                for code, own in duel.watch.hits.items()
            }
            self.watch = replace(duel.watch, hits=hits)
        self.backends = {side: _backend(backend, texts) for side, backend in duel.backends.items()}
        self.setups = {
            side: changed(seen, extras=seen.extras and _settings(seen.extras, texts))
            for side, seen in duel.setups.items()
        }
        self.failures = {side: without_details(failure) for side, failure in duel.failures.items()}
        self.notices = [without_details(notice) for notice in duel.notices]
        self.context_reports = {
            side: changed(survey, failure=survey.failure and without_details(survey.failure))
            for side, survey in duel.context_reports.items()
        }
        if duel.ended and duel.ended.failure:
            self.ended = changed(duel.ended, failure=without_details(duel.ended.failure))

    @property
    def parts(self) -> list[Duel]:
        return list(self._parts) or [self]


def redacted(duel: Duel, texts: list[object] | None = None) -> Duel:
    """A private duel still holds its prompts and replies, which figures come from. Each format leaves those out.

    Duels that share a list of `texts` number them alike.
    """
    if not duel.private or isinstance(duel, _Redacted):
        return duel
    return _Redacted(duel, [] if texts is None else texts)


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


def _point(point: SweepPoint, texts: list[object]) -> SweepPoint:
    """A command line may hold any text. Start-up settings with a common name hold none."""

    def shown(key: str, value: Any) -> Any:
        return value if point.step or (point.strategy and key in START_SETTINGS) else _setting(key, value, texts)

    grid = {key: [shown(key, value) for value in values] for key, values in point.grid.items()}
    return changed(
        point,
        search=point.search and _search(point.search),
        value=shown(point.key, point.value),
        grid=grid,
        sides={side: {key: shown(key, value) for key, value in own.items()} for side, own in point.sides.items()},
        command="",
        check="",
    )


def _search(search: Search) -> Search:
    """A commit's message goes. It stays a text, as that is what tells a commit from a release."""
    builds = tuple(changed(build, subject=build.subject and "") for build in search.builds)
    earlier = tuple(changed(step, reason=step.reason and without_details(step.reason)) for step in search.earlier)
    return changed(search, builds=builds, earlier=earlier)


def _settings(settings: Settings, texts: list[object]) -> Settings:
    return {key: _setting(key, value, texts) for key, value in settings.items()}


def _setting(key: str, value: Any, texts: list[object]) -> Any:
    """Texts are numbered, so that a report still shows whether two of them differ."""
    keyword = isinstance(value, str) and _KEYWORD.fullmatch(value) and key in _KEYWORD_SETTINGS
    if keyword or not isinstance(value, str | list | tuple | dict):
        return value
    if value not in texts:
        texts.append(value)
    return f"(text {texts.index(value) + 1})"
