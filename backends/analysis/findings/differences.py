"""The finding on sides whose weights or settings differ."""

from collections.abc import Iterator

from backends.analysis.duel import Duel
from backends.analysis.findings.setup import unapplied_settings
from backends.analysis.prompts.conversation import listed
from backends.analysis.setups.side_by_side import SetupRow, setup_rows
from backends.model.observations import Finding
from backends.model.requests import Side
from backends.model.setup import SetupKey, Source

_WEIGHTS = (SetupKey.QUANTISATION, SetupKey.WEIGHTS, SetupKey.WEIGHTS_DIGEST, SetupKey.PARAMETERS, SetupKey.LAYERS)
_NAMED_ELSEWHERE = (SetupKey.TEMPLATE, SetupKey.CPU_SHARE)
_MOST_WITH_VALUES, _MOST_NAMED, _VALUE_CHARS = 2, 5, 24


def settings_differ(duel: Duel) -> Iterator[Finding]:
    if not duel.measured() or not duel.candidates:
        return
    keys, unintended = set(), set()
    for side in duel.candidates:
        for row in setup_rows(duel, "a", side):
            if row.differs and not row.ignored and row.key not in _NAMED_ELSEWHERE:
                keys.add(row.key)
                if not (_is_tested(duel, row, side) or _is_a_generic_build(duel, row)):
                    unintended.add(row.key)
    differing = [row for row in setup_rows(duel) if row.key in keys] if keys else []
    weights = [row for key in _WEIGHTS for row in differing if row.key == key]
    settings = [row for row in differing if row not in weights]
    to_tell = [row for row in settings if row.key in unintended]
    if weights:
        yield _other_weights(duel, weights[0], settings, to_tell)
    elif settings:
        rows = to_tell or settings
        verb = "differ" if len(rows) == len(settings) else "also differ"
        message = f"The set-ups {verb} in {_differences(rows)}, which may account for a gap."
        advice = "" if _fit_a_sentence(rows) else "The table of set-ups in `llmduel report` has the values."
        yield Finding("settings_differ", None, "note", message, advice, aside=not to_tell)
    yield from _not_taken(duel)


def _is_tested(duel: Duel, row: SetupRow, side: Side) -> bool:
    """Whether the user gave this side and A different values, which makes the difference the point of the duel."""
    if not (duel.started and "a" in duel.backends and side in duel.backends):
        return False
    own, of_a = duel.backends[side], duel.backends["a"]
    sent, sent_to_a = duel.started.settings[side], duel.started.settings["a"]
    if row.key in duel.step.varied or sent.get(row.key) != sent_to_a.get(row.key):
        return True
    if row.key == SetupKey.CONTEXT and own.asked_context and of_a.asked_context:
        return own.asked_context != of_a.asked_context
    if row.key == SetupKey.SLOTS and own.asked_slots and of_a.asked_slots:
        return own.asked_slots != of_a.asked_slots
    if Source.REQUEST in row.sources.values() and sent != sent_to_a:
        return True
    # Of a server that was already running, llmduel cannot tell which flags are meant.
    origins = {"a": of_a.origin or {}, side: own.origin or {}}
    for source, given_as in ((Source.FLAG, "args"), (Source.VARIABLE, "env")):
        given = {each: origin.get(given_as) for each, origin in origins.items()}
        if given["a"] != given[side] and any(given[each] and row.sources.get(each) is source for each in given):
            return True
    return False


def _is_a_generic_build(duel: Duel, row: SetupRow) -> bool:
    """Whether the row shows only what `generic_build` says."""
    lacking = (duel.setups[side].unused_cpu_features for side in row.values if side in duel.setups)
    return row.key == SetupKey.CPU_FEATURES and any(lacking)


def _other_weights(duel: Duel, weights: SetupRow, settings: list[SetupRow], to_tell: list[SetupRow]) -> Finding:
    known = ((side, value) for side, value in weights.values.items() if value)
    models = listed(f"{duel.backends[side].model} ({value}) on {side.upper()}" for side, value in known)
    builds = {(backend.engine, backend.version) for backend in duel.backends.values()}
    one_known_build = len(builds) == 1 and all(version for _, version in builds)
    if one_known_build and not settings:
        # The models are the point, unless two files go by one name.
        named_apart = len({backend.model for backend in duel.backends.values()}) > 1
        message = f"The sides run different weights: {models}."
        return Finding("settings_differ", None, "note", message, "", aside=named_apart)
    message = f"The sides run different weights, so this compares models as well as servers: {models}."
    detail = f"They also differ in {_differences(to_tell)}." if to_tell else ""
    return Finding("settings_differ", None, "warning", message, "To compare servers, load one file in each.", detail)


def _differences(rows: list[SetupRow]) -> str:
    """One or two settings with their values, or else only their names: the table of set-ups has the values."""
    if _fit_a_sentence(rows):
        return listed(f"{_name(row)} ({_values(row)})" for row in rows)
    names = [_name(row) for row in rows]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} more"]
    return listed(names)


def _fit_a_sentence(rows: list[SetupRow]) -> bool:
    values = (value or "" for row in rows for value in row.values.values())
    return len(rows) <= _MOST_WITH_VALUES and all(len(value) <= _VALUE_CHARS for value in values)


def _name(row: SetupRow) -> str:
    return "the CPU features of their builds" if row.key == SetupKey.CPU_FEATURES else row.name


def _values(row: SetupRow) -> str:
    sharing: dict[str, list[str]] = {}
    for side, value in row.values.items():
        if value:
            shown = f"presumably {value}" if row.sources.get(side) is Source.DEFAULT else value
            sharing.setdefault(shown, []).append(side.upper())
    return "; ".join(f"{listed(sides)}: {value}" for value, sides in sharing.items())


def _not_taken(duel: Duel) -> Iterator[Finding]:
    """The settings that a side's route does not take. `setting_ignored` names those that the user gave."""
    for side, backend in duel.backends.items():
        if backend.ignored:
            named = unapplied_settings(duel, side)
            others = [key for key in backend.ignored if key not in named]
            message = f"{side.upper()} does not take these settings: {', '.join(others or backend.ignored)}."
            advice = "Set them on the server, if they matter."
            yield Finding("settings_differ", side, "note", message, advice, aside=not others)
