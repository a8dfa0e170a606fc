"""Findings on whether the two sides were given the same job."""

from collections.abc import Iterator

from backends.analysis.findings.finding import Finding
from backends.analysis.setups import Trait, traits
from backends.analysis.state import Duel
from backends.events import SIDES

_WEIGHTS = ("quantisation", "weights", "weights' digest", "parameters")
_NAMED_ELSEWHERE = ("template", "share on the CPU")


def settings_differ(duel: Duel) -> Iterator[Finding]:
    if not duel.measured():
        return
    found = [trait for trait in traits(duel) if trait.name not in _NAMED_ELSEWHERE]
    differing = [trait for trait in found if trait.differs and "not taken" not in (trait.a, trait.b)]
    weights = [trait for name in _WEIGHTS for trait in differing if trait.name == name]
    others = "; ".join(_contrast(trait) for trait in differing if trait not in weights)
    if weights:
        a, b = (duel.backends[side].model for side in SIDES)
        message = (
            f"The sides run different weights, A {a} ({weights[0].a}) and B {b} ({weights[0].b}), "
            f"so this compares the models as well as the servers.{f' Also: {others}.' if others else ''}"
        )
        yield Finding("settings_differ", None, "warning", message, "To compare servers, load one file in both.")
    elif others:
        message = f"The set-ups differ, which may account for a gap: {others}."
        yield Finding(
            "settings_differ", None, "note", message, "Make them equal, unless they are what you are testing."
        )
    for side, backend in duel.backends.items():
        if backend.ignored:
            message = f"{side.upper()} does not take these settings: {', '.join(backend.ignored)}."
            yield Finding("settings_differ", side, "note", message, "Set them on the server, if they matter.")


def _contrast(trait: Trait) -> str:
    return f"{trait.name} {trait.a} against {trait.b}"


def template_differs(duel: Duel) -> Iterator[Finding]:
    a, b = (next((run.counted.count for run in duel.measured(side) if run.counted), None) for side in SIDES)
    # One engine writes BOS into its render and another adds it later, which changes the text but not the count.
    if duel.turn == 1 and a and b and a.template and b.template and a.template != b.template and a.tokens != b.tokens:
        message = (
            f"The chat templates differ: one prompt comes to {a.tokens:,} tokens on A and {b.tokens:,} on B. "
            "The models are not asked quite the same."
        )
        yield Finding("template_differs", None, "note", message, "Give both a --system text, or use --raw.")


def cpu_offload(duel: Duel) -> Iterator[Finding]:
    for side, seen in duel.setups.items():
        # With no GPU, the whole model is on the CPU as a matter of course.
        if seen.cpu_share and (seen.cpu_share < 1 or (duel.readings and duel.readings[-1].has_cards(side))):
            part = f"{seen.cpu_share:.0%} of its model"
        elif seen.traits.get("offload to the CPU", "0") not in ("0", "default"):
            part = "part of its model"
        else:
            continue
        message = f"{side.upper()} runs {part} on the CPU, which can cost more speed than any other setting."
        advice = "Free some VRAM, lower the context, or use a smaller quantisation."
        yield Finding("cpu_offload", side, "warning", message, advice)


def workload_too_long(duel: Duel) -> Iterator[Finding]:
    for side, misfit in duel.misfits.items():
        with_reply = " with its reply" if misfit.tokens < misfit.context else ""
        message = (
            f"The workload's ~{misfit.tokens:,} tokens do not fit {side.upper()}'s window of "
            f"{misfit.context:,}{with_reply}."
        )
        fitting, reply = duel.fitting_length, f" --max-tokens {duel.fitting_reply}" if duel.fitting_reply else ""
        advice = f"--workload {misfit.workload}:{fitting}{reply} fits." if fitting else "Shorten its longest prompt."
        yield Finding("workload_too_long", side, "warning", message, advice)
