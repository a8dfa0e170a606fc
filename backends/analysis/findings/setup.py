"""Findings on whether the two sides were given the same job, under the same conditions."""

from collections.abc import Iterator

from backends.analysis.findings.finding import Finding
from backends.analysis.state import Duel
from backends.analysis.verdicts import share_a_device
from backends.events import SIDES


def contention(duel: Duel) -> Iterator[Finding]:
    if share_a_device(duel):
        message = "Both sides ran at once on one machine, so each slowed the other."
        yield Finding("contention", None, "warning", message, "Use alternating mode to compare speed.")


def model_loaded(duel: Duel) -> Iterator[Finding]:
    for run in duel.measured():
        if run.loaded_model:
            took = f" in {run.usage.load_ms / 1000:.1f} s" if run.usage.load_ms else ""
            message = (
                f"{run.side.upper()} loaded its model{took} during round {run.started.round}. "
                "That is part of its TTFT, and the round is left out of the verdict."
            )
            yield Finding("model_loaded", run.side, "warning", message, "Run again, or use --warmup 1.")


def settings_differ(duel: Duel) -> Iterator[Finding]:
    for side, backend in duel.backends.items():
        if backend.ignored and duel.measured(side):
            message = f"{side.upper()} does not take these settings: {', '.join(backend.ignored)}."
            yield Finding("settings_differ", side, "note", message, "Set them on the server, if they matter.")


def outputs_differ(duel: Duel) -> Iterator[Finding]:
    a, b = ({run.started.round: run for run in duel.measured(side) if run.ok} for side in SIDES)
    for number in a:
        if number in b and (a[number].reasoning, a[number].text) != (b[number].reasoning, b[number].text):
            advice = "Builds, templates and settings can each change a reply, even at temperature 0."
            yield Finding("outputs_differ", None, "note", f"The replies differ in round {number}.", advice)
            return
